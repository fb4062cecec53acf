"""Sums follow each other, so a fused multiplication never waits for the one before."""

from collections.abc import Sequence

from aotc.asm import Function, Register
from aotc.asm.rv32f import RV32F
from aotc.kernels.depthwise.float_tiles import depthwise_tile
from aotc.kernels.float_tiles import FloatUnit, Product
from aotc.kernels.gemm.float_tiles import gemm_tiles
from aotc.kernels.pool.float_tiles import pool_tile
from aotc.kernels.windows.movers import word_mover


class _Unit(FloatUnit):
    isa, load, store = RV32F, "flw", "fsw"

    def multiply_add(self, asm: Function, products: Sequence[Product]) -> None:
        for total, weights, values in products:
            asm("fmadd.s", total, weights, values, total)

    def replace_if_greater(self, asm: Function, total: Register, bound: Register, a: Register, b: Register) -> None:
        with asm.scope():
            asm("flt.s", is_greater := asm.take("is_greater"), b, a)
            with asm.skipped_if("beqz", is_greater, taken=0.5):
                asm("fmv.s", total, bound)


_UNIT = _Unit()
TILES = [
    *gemm_tiles(_UNIT, word_mover(RV32F), (4, 4), (3, 6), (1, 8)),
    depthwise_tile(_UNIT, 8),
    pool_tile(_UNIT, word_mover(RV32F), 8),
]
