"""A multiplication and an addition take a cycle each if interleaved. A fused one takes three, but one on the M7."""

from collections.abc import Sequence
from itertools import cycle

from aotc.asm import Function, Microarchitecture, Register
from aotc.asm.tuning.decoding import Kind
from aotc.asm.vfp import VFP
from aotc.kernels.depthwise.float_tiles import depthwise_tile
from aotc.kernels.float_tiles import FloatUnit, Product
from aotc.kernels.gemm.float_tiles import gemm_tiles
from aotc.kernels.pool.float_tiles import pool_tile
from aotc.kernels.windows.movers import word_mover


class _Unit(FloatUnit):
    isa, load, store = VFP, "vldr", "vstr"

    def tuned_for(self, core: Microarchitecture | None) -> FloatUnit:
        return _FUSED if core and core.interval(Kind.FLOAT_MAC) == 1 else self

    def multiply_add(self, asm: Function, products: Sequence[Product]) -> None:
        with asm.scope():
            spare, pending = cycle([self.take(asm, "product"), self.take(asm, "product")]), []
            for total, weights, values in products:
                asm("vmul.f32", product := next(spare), weights, values)
                pending.append(("vadd.f32", total, total, product))
                asm.emit([pending.pop(0)] if len(pending) > 1 else [])
            asm.emit(pending)

    def replace_if_greater(self, asm: Function, total: Register, bound: Register, a: Register, b: Register) -> None:
        asm.emit([("vcmp.f32", a, b), ("vmrs",), ("it", "gt"), ("vmovgt.f32", total, bound)])


class _FusedUnit(_Unit):
    def multiply_add(self, asm: Function, products: Sequence[Product]) -> None:
        asm.emit(("vfma.f32", *each) for each in products)


_UNIT, _FUSED = _Unit(), _FusedUnit()
TILES = [
    *gemm_tiles(_UNIT, word_mover(VFP), (4, 4), (3, 6), (1, 8)),
    depthwise_tile(_UNIT, 8),
    pool_tile(_UNIT, word_mover(VFP), 8),
]
