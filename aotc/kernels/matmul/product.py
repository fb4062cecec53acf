"""A product as every kernel sees it: each vector of `a` meets a matrix of `b`, both read where they lie."""

from dataclasses import dataclass

from aotc.ir import Shape, Tensor, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.code import c_type
from aotc.kernels.contract import Job, Stages
from aotc.kernels.drivers import row_of
from aotc.kernels.requantize.staircase import Bounds
from aotc.ops.matmul import MatMul, MatrixProduct, Strided, StridedMatMul

OPERATORS = (MatMul, StridedMatMul)


@dataclass(frozen=True, eq=False)
class Product:
    op: MatrixProduct
    a: Tensor
    b: Tensor
    output: Tensor
    vectors: Strided  # in `a`
    matrices: Strided  # in `b`
    clamp: Bounds | None  # None for floats

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.a, self.b, self.output

    @property
    def depth(self) -> int:
        return self.vectors.shape[-1]

    @property
    def columns(self) -> int:
        return self.matrices.shape[-1]

    @property
    def row_elements(self) -> int:
        return self.output.type.elements // row_count(self.output.shape)

    @property
    def within_row(self) -> list[tuple[int, int, int]]:
        """For each axis along which an output row has several vectors: its length, and its steps in `a` and `b`."""
        axes = zip(self.output.shape[:-1], self.vectors.steps, self.matrices.steps, strict=False)
        return [each for each in list(axes)[row_axes(self.output.shape) :] if each[0] > 1]

    @property
    def has_same_matrices(self) -> bool:
        """For every row of the output."""
        axes = row_axes(self.output.shape)
        return not _indices(self.matrices.shape[:axes], self.matrices.steps[:axes])

    @property
    def first_vector(self) -> str:
        """In C, of the output's row `y`."""
        if not (rows := self.op.rows_of_a(self.a.type, self.b.type)):
            return _pointer(self.a, row_of(0, "0"), self._at_row(self.vectors))
        in_row = self.vectors.start % (self.a.type.elements // row_count(self.a.shape))
        return _pointer(self.a, row_of(0, self._at_row(rows)), str(in_row))

    @property
    def first_matrix(self) -> str:
        return _pointer(self.b, row_of(1, "0"), self._at_row(self.matrices))

    def _at_row(self, strided: Strided) -> str:
        axes = row_axes(self.output.shape)
        terms = [
            f"{index} * {step}".removesuffix(" * 1") for index, step in _indices(*(x[:axes] for x in strided[::2]))
        ]
        return " + ".join([*terms, *[str(strided.start)] * bool(strided.start)]) or "0"


def _indices(shape: Shape, steps: Shape) -> list[tuple[str, int]]:
    """Those that the row `y` stands for, in C, with their steps. Only a batch costs a division."""
    axes = [(length, step) for length, step in zip(shape, steps, strict=True) if length > 1]
    if len(axes) == 2 and axes[0][1] != axes[1][0] * axes[1][1]:
        terms = [(f"y / {axes[1][0]}", axes[0][1]), (f"y % {axes[1][0]}", axes[1][1])]
    else:
        terms = [("y", step) for _, step in axes[-1:]]
    return [term for term in terms if term[1]]


def _pointer(tensor: Tensor, row: str, offset: str) -> str:
    return f"(const {c_type(tensor.type.dtype)} *){row} + {offset}".removesuffix(" + 0")


def product(job: Job) -> Product:
    """For `Job.shared`."""
    stages = Stages(job)
    op: MatrixProduct
    op, node = stages.expect(*OPERATORS)
    clamp = stages.take_clamps(node.output) if node.output.type.quant else None
    stages.expect_end()
    a, b = node.inputs
    return Product(op, a, b, job.node.output, *op.factors(a.type, b.type), clamp)
