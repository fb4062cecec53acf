"""Convolutions and dense layers: dot products of windows with filters, four sums at a time.

For one pixel, the four are a tile's filters, and five loads feed four products. For two pixels they are half its
filters, twice: then four loads feed four products, so that the multiplier never waits, and the epilogue is shared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from aotc.asm import Lane, Register, Routine
from aotc.asm.helium import EVEN, HELIUM, LOAD_WORDS, VECTOR_BYTES, hardware_loop, mask, stream, vector
from aotc.ir import Array, DType
from aotc.kernels.contract import Job
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear import linear_layer
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.windows import InPlace, RowPairs, Windows
from aotc.targets.helium.mover import COPIED
from aotc.targets.helium.requantize import SUM_LANES, EpilogueWriter, Form, cheapest_epilogue_of
from aotc.targets.helium.sweep import Sweep, Walk, WovenMicroKernel
from aotc.targets.helium.weights import WeightReader, pack_vectors

_VECTOR_REGISTERS = 8
MAX_UNROLLED_VECTORS, _FEW_VECTORS = 18, 6  # which keep a loop to about 1 KB, and to half of that
_MANY_OUTPUTS, _OUTPUTS_FOR_A_BYTE = 1024, 12  # which repay unrolling: in all, and for each byte of the window
_MAX_UNROLLED_PRODUCTS, _OUTPUTS_FOR_A_PRODUCT = 64, 64  # in a trip through several tiles
_Pair = tuple[int, int]
PAIRS = ((0, 2), (1, 3))  # the lanes that one instruction fills from two general registers


@dataclass(frozen=True)
class Product:
    """A window is cut into vectors, of which only the first may be short. The first few stay in registers."""

    walk: Walk
    form: Form
    stored: WeightFormat
    is_busy: bool
    unrolled: int = 1  # tiles in a trip, so that the end of one overlaps the start of the next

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
        """Two pixels also need a vector of results each, and share two of weights and one of streamed inputs."""
        if self.walk.abreast == 1:
            others = max(self.form.temporaries, 1 + (self.stored is WeightFormat.NIBBLES)) + 1
            return min(len(self.lengths), _VECTOR_REGISTERS - others)
        room, room_if_streaming = ((_VECTOR_REGISTERS - max(self.form.temporaries, n)) // 2 - 1 for n in (2, 3))
        return len(self.lengths) if len(self.lengths) <= room else room_if_streaming

    @property
    def streamed(self) -> int:
        return len(self.lengths) - self.resident

    @property
    def is_looped(self) -> bool:
        return len(self.lengths) > (MAX_UNROLLED_VECTORS if self.is_busy or self.walk.abreast == 1 else _FEW_VECTORS)

    @property
    def passes(self) -> list[Sequence[_Pair]]:
        """The filters of a tile that each pass over the windows takes."""
        return [PAIRS] if self.walk.abreast == 1 else [[pair] for pair in PAIRS]

    def pack(self, weights: Array) -> list[Array]:
        """From `[tile, filter, length]`. A short vector is filled up with what follows it, which meets zeros."""
        vectors = np.split(weights, np.cumsum(self.lengths[:-1]), axis=2)
        return pack_vectors(
            [each[:, lane] for pairs in self.passes for each in vectors for pair in pairs for lane in pair], self.stored
        )


def is_busy(job: Job) -> bool:
    """Whether the layer has so many outputs that they repay longer code."""
    layer = job.shared(linear_layer)
    window_bytes = layer.patch_length * layer.input.type.dtype.size
    return job.runs * layer.output.type.elements >= max(_MANY_OUTPUTS, _OUTPUTS_FOR_A_BYTE * window_bytes)


class HeliumGemm(WovenMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        self.epilogue, has_offsets = job.shared(cheapest_epilogue_of), self.weight_format is WeightFormat.OFFSET_BYTES
        form = self.epilogue.form(may_be_scalar=tile.pixels == 1 and not has_offsets)  # which takes two more registers
        product = Product(Walk.of(windows), form, self.weight_format, is_busy(job))
        products = min(_MAX_UNROLLED_PRODUCTS, job.runs * self.layer.output.type.elements // _OUTPUTS_FOR_A_PRODUCT)
        most = 0 if product.is_looped else products // (len(product.lengths) * tile.pixels * SUM_LANES)
        unrolled = max((n for n in (2, 4) if n <= most and product.walk.channels % (n * SUM_LANES) == 0), default=1)
        self.product = replace(product, unrolled=unrolled)

    def draft(self) -> Routine:
        return _routine(self.product)

    def constants(self, filters: Array) -> Array:
        product, tiles = self.product, filters[self.product.walk.tiles(SUM_LANES)]
        weights, words = self.matrix, [self.epilogue.biases(self.layer.folded_bias)]
        if product.has_offsets:
            weights, words = weights - self.offsets[:, None], [self.offsets, *words]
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
    """Reads, for each tile: its packed weights, any offsets, its bias, and what `EpilogueWriter.scale` needs."""

    def __init__(self, product: Product) -> None:
        self.product, walk = product, product.walk
        pixels = "each pixel's" if walk.abreast == 1 else "two pixels'"
        summary = f"Multiplies {pixels} {sum(product.lengths)} inputs with {walk.channels} filters."
        self.sweep = Sweep("aotc_product", summary, walk, SUM_LANES, product.is_looped, product.unrolled)
        self.asm, self.element = self.sweep.asm, f"s{8 * walk.size}"
        self.sums = self.asm.take_many("sum", SUM_LANES, among=EVEN)
        self.window_sum = self.asm.take("window_sum", among=EVEN) if product.has_offsets else None
        self.weights = WeightReader(self.asm, self.sweep.constants, product.stored, product.lanes)

    def write(self) -> Routine:
        asm, sweep = self.asm, self.sweep
        writer = EpilogueWriter(asm, self.product.form, sweep.constants)
        is_ragged = self.product.walk.channels % SUM_LANES != 0  # and then its stores need the mask too
        if not is_ragged:
            self._mask_first_vector()
        with sweep.pixels():
            if is_ragged:
                self._mask_first_vector()
            self.resident = [self._load_resident(length) for length in self.product.lengths[: self.product.resident]]
            if self.window_sum:
                self._sum_window(self.window_sum)
            with sweep.tiles(window_step=0):
                for _ in range(self.product.unrolled):
                    with asm.scope():
                        self._tile(writer)
        return asm.finish(is_in_order=True)

    def _tile(self, writer: EpilogueWriter) -> None:
        asm, sweep = self.asm, self.sweep
        results = self._multiply_one() if len(sweep.windows) == 1 else self._multiply_two()
        if self.window_sum:
            with asm.scope():
                asm.stream(LOAD_WORDS, offsets := vector(asm, "offsets"), sweep.constants)
                asm("vmla.s32", results[0], offsets, self.window_sum)
        results = writer.biased(*results)
        writer.scale(*results)
        writer.to_elements(*results)
        if len(results) > 1:
            asm("vshr.u32", results[1], results[0], 16)
        sweep.store(*results)

    def _mask_first_vector(self) -> None:
        if (nbytes := self.product.lengths[0] * self.product.walk.size) < VECTOR_BYTES:
            with self.asm.scope():
                mask(self.asm, VECTOR_BYTES, self.asm.constant("length", nbytes))

    def _load_resident(self, length: int) -> list[Register]:
        """The next vector of each window."""
        asm, nbytes = self.asm, length * self.product.walk.size
        vectors = [vector(asm, "inputs") for _ in self.sweep.windows]
        is_short = nbytes < VECTOR_BYTES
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

    def _multiply_one(self) -> list[Register]:
        asm, product, (window,) = self.asm, self.product, self.sweep.windows

        def multiply(inputs: Register, index: int) -> None:
            for lane, total in enumerate(self.sums):
                with asm.scope():
                    self.weights.load(weights := vector(asm, "weights"), lane, product.lengths[index])
                    asm(self._mnemonic(index), total, inputs, weights)

        for index, (inputs,) in enumerate(self.resident):
            multiply(inputs, index)
        with asm.stepping(window, 0):
            for _ in self._streamed():
                with asm.scope():
                    asm.stream(product.walk.load(product.lanes), inputs := vector(asm, "inputs"), window)
                    multiply(inputs, product.resident)
        results = vector(asm, "results")
        for half, pair in enumerate(PAIRS):
            self._fill(results, pair, half)
        return [results]

    def _multiply_two(self) -> list[Register]:
        """In two passes. A vector's first weights are loaded during the one before, so loads and products alternate."""
        asm, product = self.asm, self.product
        results = [vector(asm, "results") for _ in self.sweep.windows]
        for pair in PAIRS:
            with asm.scope(), self.sweep.stepping_windows(0):
                weights = vector(asm, "weights"), vector(asm, "weights")
                self.weights.load(weights[0], 0, product.lengths[0])
                for index, inputs in enumerate(self.resident):
                    self._multiply_vectors(inputs, weights, index, has_next=index + 1 < len(product.lengths))
                for has_next in self._streamed():
                    with asm.scope():
                        self._multiply_vectors([vector(asm, "inputs")] * 2, weights, product.resident, has_next)
                if product.is_looped:
                    self.weights.unread()
                for pixel, each in enumerate(results):
                    self._fill(each, pair, pixel)
        return results

    def _multiply_vectors(
        self, inputs: Sequence[Register], weights: Sequence[Register], index: int, has_next: bool
    ) -> None:
        asm, product, (first, second) = self.asm, self.product, weights
        for pixel, window in enumerate(self.sweep.windows):
            of_first, of_second = self._sums_of(pixel)
            if index >= product.resident:
                asm.stream(product.walk.load(product.lanes), inputs[pixel], window)
            asm(self._mnemonic(index), of_first, inputs[pixel], first)
            if pixel == 0:
                self.weights.load(second, 1, product.lengths[index])
            elif has_next:
                self.weights.load(first, 0, product.lanes)
            asm(self._mnemonic(index), of_second, inputs[pixel], second)

    def _mnemonic(self, index: int) -> str:
        return f"vmladav{'a' * (index > 0)}.{self.element}"

    def _fill(self, results: Register, pair: _Pair, half: int) -> None:
        low, high = pair
        self.asm("vmov" if low else "vmov.first", Lane(results, high), Lane(results, low), *self._sums_of(half))

    def _sums_of(self, half: int) -> list[Register]:
        return self.sums[2 * half : 2 * half + 2]


TILES = [
    GemmTile(
        isa=HELIUM,
        generator=HeliumGemm,
        pixels=pixels,
        channels=SUM_LANES,
        activations=(DType.INT8, DType.INT16),
        weights=(WeightFormat.NIBBLES, WeightFormat.BYTES, *[WeightFormat.OFFSET_BYTES] * (pixels == 1)),
        windows=(InPlace, *COPIED, *[RowPairs] * (pixels == 2)),
        is_specialised=True,
    )
    for pixels in (1, 2)
]
