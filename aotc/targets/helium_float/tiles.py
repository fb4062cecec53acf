"""A lane for each filter. A pixel's value stays in a general register, from which `vfma` multiplies all lanes."""

from collections.abc import Sequence

from aotc.asm import Address, Function, Register
from aotc.asm.helium import HELIUM_FLOAT, LOAD_WORDS, STORE_WORDS, mask, stream, vector
from aotc.kernels.depthwise.float_tiles import depthwise_tile
from aotc.kernels.float_tiles import FloatUnit, Product
from aotc.kernels.gemm.float_tiles import gemm_tiles
from aotc.kernels.pool.float_tiles import pool_tile
from aotc.targets.helium.mover import MOVER


class _Unit(FloatUnit):
    isa, lanes, load, store = HELIUM_FLOAT, 4, LOAD_WORDS, STORE_WORDS
    is_specialised = True

    def take(self, asm: Function, role: str) -> Register:
        return vector(asm, role)

    def load_value(self, asm: Function, pointer: Register) -> Register:
        asm.stream("ldr", value := asm.take("value"), pointer)
        return value

    def load_uniform(self, asm: Function, address: Address) -> Register:
        uniform = vector(asm, "uniform")
        with asm.scope():
            asm("vdup.32", uniform, asm.load("value", address))
        return uniform

    def transfer(self, asm: Function, mnemonic: str, data: Register, pointer: Register, lanes: int) -> None:
        if lanes < self.lanes:
            with asm.scope():
                mask(asm, self.lanes, asm.constant("lanes", lanes))
        stream(asm, mnemonic, data, pointer, is_masked=lanes < self.lanes)

    def maximum(self, asm: Function, total: Register, values: Register) -> None:
        asm("vmaxnm.f32", total, total, values)

    def multiply_add(self, asm: Function, products: Sequence[Product]) -> None:
        for product in products:
            asm("vfma.f32", *product)

    def replace_if_greater(self, asm: Function, total: Register, bound: Register, a: Register, b: Register) -> None:
        asm.emit([("vcmpgt.f32", a, b), ("vpsel", total, bound, total)])


_UNIT = _Unit()
TILES = [*gemm_tiles(_UNIT, MOVER, (3, 8), (4, 4), (1, 16)), depthwise_tile(_UNIT, 8), pool_tile(_UNIT, MOVER, 8)]
