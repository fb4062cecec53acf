"""Products in C, of any types and strides."""

from dataclasses import dataclass
from pathlib import Path

from aotc.ir import DType, Tensor
from aotc.kernels.code import C_FRAME_BYTES, Call, Struct, c_type, define
from aotc.kernels.contract import Job, Kernel
from aotc.kernels.matmul.product import OPERATORS, product
from aotc.kernels.requantize.rescaler import INT32, Rescale, Rescaler
from aotc.ops.fixed_point import Rounding


@dataclass(frozen=True, kw_only=True, eq=False)
class MatMulParams(Struct):
    a_zero_point: int
    b_zero_point: int
    rescale: Rescale


class PortableMatMul(Kernel):
    """One vector of `a` against four of `b` at a time."""

    computes = OPERATORS
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.product = each = job.shared(product)
        self.is_wide, self.rescaler = each.op.rounding is Rounding.REDUCED, None
        if each.clamp:
            multiplier = each.op.multiplier(each.a.type, each.b.type)
            sums = (-(2**47), 2**47) if self.is_wide else INT32
            self.rescaler = Rescaler(multiplier, each.op.rounding, sums, each.output.type, each.clamp)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.product.operands

    def cycles(self, rows: int) -> float:
        return 60 + rows * self.product.row_elements * (30 + 4 * self.product.depth)

    def emit(self) -> Call:
        each = self.product
        a, b = each.a.type, each.b.type
        function = define(
            Path(__file__).with_name("matmul.c.j2"),
            "aotc_matmul",
            frame_bytes=C_FRAME_BYTES + 96,  # for 64-bit or float arithmetic in software
            is_specialised=True,
            Params=MatMulParams,
            Rescale=Rescale,
            product=each,
            unrolling=4 if a.dtype.size == 1 else 1,
            has_b_zero_point=b.zero_point != 0,
            a_t=c_type(a.dtype),
            b_t=c_type(b.dtype),
            sum_t="float" if a.dtype is DType.FLOAT32 else "int64_t" if self.is_wide else "int32_t",
            rescale=self.rescaler.function if self.rescaler else None,
            lane_counts=[lanes for lanes, count in zip((4, 1), divmod(each.columns, 4), strict=True) if count],
        )
        rescale = self.rescaler.parameters if self.rescaler else Rescale(low=0, high=0)
        return Call(function, MatMulParams(a_zero_point=a.zero_point, b_zero_point=b.zero_point, rescale=rescale))


KERNELS = [PortableMatMul]
