"""A matrix product as outer products: a lane for each filter, and each pixel's value as the scalar operand."""

from collections.abc import Sequence
from functools import cache, partial

from aotc.asm import Register, Routine, at
from aotc.asm.rv32im import LOADS
from aotc.asm.zve32x import ZVE32X
from aotc.ir import Array
from aotc.kernels.gemm.pixel_list import OUT
from aotc.kernels.gemm.tiles import GemmTile
from aotc.targets.zve32x.blocks import STRATEGIES, BlockProduct, BlockWriter, Loops
from aotc.targets.zve32x.weights import ACTIVATIONS, WEIGHTS, Factors, WeightReader, stored_weights


class OuterProduct(BlockProduct):
    def generate(self) -> Routine:
        taps = self.loops.unrolled or self.loops.last_taps
        return _routine(self.loops, Factors.of(self, 1 << taps.bit_length() - 1, period=taps))

    def constants(self, filters: Array) -> Array:
        weights, bias = stored_weights(self), self.layer.folded_bias
        return self.epilogue.pack(filters, self.loops.lanes, weights, bias, self.looped_bytes)


@cache
def _routine(loops: Loops, factors: Factors) -> Routine:
    return _Writer(loops, factors).write()


class _Writer(BlockWriter):
    def __init__(self, loops: Loops, factors: Factors) -> None:
        super().__init__(loops, "aotc_outer_product", f"Tiles of {loops.lanes} filters by {loops.pixels} pixels.")
        self.factors = factors
        self.asm.release(self.workspace)

    def block(self, count: Register, offset: Register) -> None:
        asm, bits = self.asm, self.loops.form.bits
        sums = self.vectors.groups("sums", self.loops.pixels, 32)
        self.epilogue.start(sums, self.words)
        with asm.scope():
            self.over_taps(partial(self._multiply, sums, WeightReader(self.vectors, self.factors, self.bytes, count)))
        self.epilogue.complete(sums, self.words)
        self.vectors.skip(count, 4, self.words)
        with asm.scope():
            self.epilogue.multiply(sums, self.epilogue.load_multipliers(self.words, count))
        self.epilogue.narrow(sums, self.epilogue.load_shifts(self.bytes, count))
        for total, out in zip(sums, self.listed("out", OUT), strict=True):
            asm("add", out, out, offset)
            asm(f"vse{bits}.v", total, at(out))
        self.vectors.skip(count, bits // 8, offset)

    def _multiply(self, sums: Sequence[Register], reader: WeightReader, patches: Sequence[Register], taps: int) -> None:
        """Each value is loaded an instruction or more before its use."""
        asm, factors = self.asm, self.factors
        load, run = LOADS[factors.input_bytes], factors.run
        with asm.scope():
            totals = self.vectors.groups("run", len(sums), 16) if run else sums
            weights, values = self.vectors.group("weights", factors.bits), asm.take_many("value", 2)
            for tap in range(taps):
                addresses = [at(patch, tap * factors.input_bytes) for patch in patches]
                asm(load, values[0], addresses[0])
                reader.load(weights, self.bytes, tap, taps)
                for index, total in enumerate(totals):
                    if index + 1 < len(totals):
                        asm(load, values[(index + 1) % 2], addresses[index + 1])
                    if run and tap % run == 0:
                        asm("vwmul.vx", total, weights, values[index % 2])
                    else:
                        asm("vwmacc.vx", total, values[index % 2], weights)
                if run and ((tap + 1) % run == 0 or tap + 1 == taps):
                    self.vectors.elements(16)
                    for total, short in zip(sums, totals, strict=True):
                        asm("vwadd.wv", total, total, short)


TILES = [
    GemmTile(
        isa=ZVE32X,
        generator=OuterProduct,
        pixels=pixels,
        channels=lanes,
        activations=ACTIVATIONS,
        weights=WEIGHTS,
        windows=STRATEGIES,
    )
    for lanes, pixels in ((32, 2), (16, 4), (8, 8), (32, 1), (16, 1))
]
