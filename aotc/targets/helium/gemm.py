"""Convolutions and dense layers: dot products of windows with filters, four sums at a time.

For one pixel, the four are a tile's filters, and five loads feed four products. For two pixels they are half its
filters, twice: then four loads feed four products, so that the multiplier never waits, and the epilogue is shared.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from aotc.asm import Lane, Register, Routine
from aotc.asm.helium import EVEN, HELIUM, LOAD_WORDS, VECTOR_BYTES, hardware_loop, mask, stream, vector
from aotc.ir import Array, DType
from aotc.kernels.contract import Job
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.windows import InPlace, Windows
from aotc.targets.helium.mover import COPIED
from aotc.targets.helium.requantize import SUM_LANES, EpilogueWriter, Form, epilogue_of
from aotc.targets.helium.sweep import Sweep, Walk
from aotc.targets.helium.weights import WeightReader, pack_vectors

_VECTOR_REGISTERS = 8
_MAX_UNROLLED_VECTORS = {1: 18, 2: 6}  # by the pixels, which keeps a loop well under 1 KB
_Pair = tuple[int, int]
_PAIRS = ((0, 2), (1, 3))  # the lanes that one instruction fills from two general registers


@dataclass(frozen=True)
class Product:
    """A window is cut into vectors, of which only the first may be short. The first few stay in registers."""

    walk: Walk
    form: Form
    stored: WeightFormat

    @property
    def has_offsets(self) -> bool:
        """Whether each filter's weights lack a number, which is then multiplied by the window's sum."""
        return self.stored is WeightFormat.OFFSET_BYTES

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.walk.size

    @cached_property
    def lengths(self) -> list[int]:
        """In elements."""
        whole, last = divmod(self.walk.taps * self.walk.tap_step // self.walk.size - 1, self.lanes)
        return [last + 1] + [self.lanes] * whole

    @cached_property
    def resident(self) -> int:
        """Each pixel also needs a vector of results, and all share two of weights and one of streamed inputs."""
        pixels = self.walk.abreast
        room, room_if_streaming = ((_VECTOR_REGISTERS - max(self.form.temporaries, n)) // pixels - 1 for n in (2, 3))
        return len(self.lengths) if len(self.lengths) <= room else room_if_streaming

    @property
    def streamed(self) -> int:
        return len(self.lengths) - self.resident

    @property
    def is_looped(self) -> bool:
        return len(self.lengths) > _MAX_UNROLLED_VECTORS[self.walk.abreast]

    @property
    def passes(self) -> list[Sequence[_Pair]]:
        """The filters of a tile that each pass over the windows takes."""
        return [_PAIRS] if self.walk.abreast == 1 else [[pair] for pair in _PAIRS]

    def pack(self, weights: Array) -> list[Array]:
        """From `[tile, filter, length]`. A short vector is filled up with what follows it, which meets zeros."""
        vectors = np.split(weights, np.cumsum(self.lengths[:-1]), axis=2)
        return pack_vectors(
            [each[:, lane] for pairs in self.passes for each in vectors for pair in pairs for lane in pair], self.stored
        )


class HeliumGemm(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.epilogue, has_offsets = job.shared(epilogue_of), self.weight_format is WeightFormat.OFFSET_BYTES
        form = self.epilogue.form(may_be_scalar=tile.pixels == 1 and not has_offsets)  # which takes two more registers
        self.product = Product(Walk.of(windows), form, self.weight_format)

    def generate(self) -> Routine:
        return _routine(self.product)

    def constants(self, filters: Array) -> Array:
        product, tiles = self.product, filters[self.product.walk.tiles(SUM_LANES)]
        weights, words = self.matrix, [self.layer.folded_bias]
        if product.has_offsets:
            weights, words = weights - self.offsets[:, None], [*words, self.offsets]
        parts = [
            *product.pack(weights[tiles]),
            *(as_bytes(each[tiles], np.int32) for each in words),
            *self.epilogue.lanes(product.form, tiles),
        ]
        return joined(self.epilogue.header(product.form), np.hstack(parts))


@cache
def _routine(product: Product) -> Routine:
    return _Writer(product).write()


class _Writer:
    """Reads, for each tile: its packed weights, its bias, any offsets, and what `EpilogueWriter.scale` needs."""

    def __init__(self, product: Product) -> None:
        self.product, walk = product, product.walk
        pixels = "each pixel's" if walk.abreast == 1 else "two pixels'"
        summary = f"Multiplies {pixels} {sum(product.lengths)} inputs with {walk.channels} filters."
        self.sweep = Sweep("aotc_product", summary, walk, SUM_LANES, product.is_looped)
        self.asm, self.element = self.sweep.asm, f"s{8 * walk.size}"
        self.sums = self.asm.take_many("sum", SUM_LANES, among=EVEN)
        self.window_sum = self.asm.take("window_sum", among=EVEN) if product.has_offsets else None
        self.weights = WeightReader(self.asm, self.sweep.constants, product.stored, product.lanes)

    def write(self) -> Routine:
        asm, sweep = self.asm, self.sweep
        writer = EpilogueWriter(asm, self.product.form, sweep.constants)
        with sweep.pixels():
            self.resident = [self._load_resident(length) for length in self.product.lengths[: self.product.resident]]
            if self.window_sum:
                self._sum_window(self.window_sum)
            with sweep.tiles(window_step=0):
                results = [vector(asm, "results") for _ in sweep.windows]
                for pairs in self.product.passes:
                    with asm.scope(), sweep.stepping_windows(0):
                        self._multiply(pairs, results)
                self._add_constants(results)
                writer.scale(*results)
                writer.to_elements(*results)
                if len(results) > 1:
                    asm("vshr.u32", results[1], results[0], 16)
                sweep.store(*results)
        return asm.finish()

    def _load_resident(self, length: int) -> list[Register]:
        """The next vector of each window."""
        asm, nbytes = self.asm, length * self.product.walk.size
        vectors = [vector(asm, "inputs") for _ in self.sweep.windows]
        if is_short := nbytes < VECTOR_BYTES:
            with asm.scope():
                mask(asm, VECTOR_BYTES, asm.constant("length", nbytes))
        for window, inputs in zip(self.sweep.windows, vectors, strict=True):
            with asm.stepping(window, nbytes):
                stream(asm, self.product.walk.load(self.product.lanes), inputs, window, is_masked=is_short)
        return vectors

    def _streamed(self) -> Iterator[bool]:
        """Once for each vector to emit code for: whether another may follow."""
        if self.product.is_looped:
            with hardware_loop(self.asm, self.product.streamed):
                yield True
        else:
            yield from (left > 0 for left in reversed(range(self.product.streamed)))

    def _sum_window(self, total: Register) -> None:
        asm, (window,) = self.asm, self.sweep.windows
        for index, (inputs,) in enumerate(self.resident):
            asm(f"vaddv{'a' * (index > 0)}.{self.element}", total, inputs)
        with asm.stepping(window, 0):
            for _ in self._streamed():
                with asm.scope():
                    asm.stream(self.product.walk.load(self.product.lanes), inputs := vector(asm, "inputs"), window)
                    asm(f"vaddva.{self.element}", total, inputs)

    def _multiply(self, pairs: Sequence[_Pair], results: Sequence[Register]) -> None:
        """One pass. A pair's first weights are loaded during the pair before, so loads and products alternate."""
        asm, product = self.asm, self.product
        self.first, self.second = vector(asm, "weights"), vector(asm, "weights")
        self.weights.load(self.first, 0, product.lengths[0])
        for index, inputs in enumerate(self.resident):
            self._multiply_vector(inputs, index, has_next=index + 1 < len(product.lengths))
        for has_next in self._streamed():
            with asm.scope():
                self._multiply_vector([vector(asm, "inputs")] * len(results), product.resident, has_next)
        if product.is_looped:
            self.weights.unread()
        for index, (each, (low, high)) in enumerate(itertools.product(results, pairs)):
            asm("vmov", Lane(each, high), Lane(each, low), *self._sums_of(index))

    def _multiply_vector(self, inputs: Sequence[Register], index: int, has_next: bool) -> None:
        """Adds to both halves of the sums, which are for two pixels or for two pairs of filters."""
        asm, product, is_paired = self.asm, self.product, len(inputs) > 1
        mnemonic, length = f"vmladav{'a' * (index > 0)}.{self.element}", product.lengths[index]
        for half in range(2):
            pixel, (of_first, of_second) = half * is_paired, self._sums_of(half)
            if index >= product.resident and pixel == half:
                asm.stream(product.walk.load(product.lanes), inputs[pixel], self.sweep.windows[pixel])
            asm(mnemonic, of_first, inputs[pixel], self.first)
            if pixel == 0:
                self.weights.load(self.second, 1, length)
            if has_next if half else not is_paired:
                self.weights.load(self.first, 0, product.lanes if half else length)
            asm(mnemonic, of_second, inputs[pixel], self.second)

    def _sums_of(self, half: int) -> list[Register]:
        return self.sums[2 * half : 2 * half + 2]

    def _add_constants(self, results: Sequence[Register]) -> None:
        asm = self.asm
        with asm.scope():
            asm.stream(LOAD_WORDS, bias := vector(asm, "bias"), self.sweep.constants)
            for each in results:
                asm("vadd.i32", each, each, bias)
        if self.window_sum:
            with asm.scope():
                asm.stream(LOAD_WORDS, offsets := vector(asm, "offsets"), self.sweep.constants)
                asm("vmla.s32", results[0], offsets, self.window_sum)


TILES = [
    GemmTile(
        isa=HELIUM,
        generator=HeliumGemm,
        pixels=pixels,
        channels=SUM_LANES,
        activations=(DType.INT8, DType.INT16),
        weights=(WeightFormat.NIBBLES, WeightFormat.BYTES, *[WeightFormat.OFFSET_BYTES] * (pixels == 1)),
        windows=(InPlace, *COPIED),
        is_specialised=True,
    )
    for pixels in (1, 2)
]
