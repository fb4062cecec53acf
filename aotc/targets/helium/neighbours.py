"""Convolutions whose windows overlap by whole vectors, two neighbouring pixels at a time.

One pixel's vector is the other's a few places on, so it is loaded once for both. That leaves gaps between the
products, and in those a tile narrows and stores the results of the tile before it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from aotc.asm import Function, Lane, Register, Routine, at
from aotc.asm.helium import EVEN, HELIUM, LOAD_WORDS, STORES, VECTOR_BYTES, hardware_loop, vector
from aotc.asm.thumb import LOW, LR
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import as_bytes, joined
from aotc.kernels.windows import InPlace, Runs, Strips
from aotc.targets.helium.gemm import MAX_UNROLLED_VECTORS, PAIRS, is_busy
from aotc.targets.helium.mover import STRIPS
from aotc.targets.helium.requantize import SUM_LANES, EpilogueWriter, Form, cheapest_epilogue_of
from aotc.targets.helium.sweep import WovenMicroKernel

_STORE = STORES[1][SUM_LANES]


@dataclass(frozen=True)
class _Shape:
    vectors: int  # of a window
    apart: int  # the vectors from one window to the next
    filters: int
    out_step: int
    form: Form

    @property
    def chains(self) -> list[range]:
        """Of the first pixel's vectors. Each but the first is also the second pixel's one before it."""
        return [range(first, self.vectors, self.apart) for first in range(self.apart)]


class HeliumNeighbours(WovenMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: Runs) -> None:
        super().__init__(job, tile, windows)
        vectors, rest = divmod(self.layer.patch_length, VECTOR_BYTES)
        apart, skew = divmod(windows.pixel_step, VECTOR_BYTES)
        require(not rest and not skew and apart < vectors, "The windows overlap by whole vectors.")
        require(vectors <= MAX_UNROLLED_VECTORS and is_busy(job), "The outputs repay code for the whole window.")
        last_vector = HELIUM.table.find(LOAD_WORDS, 2).offsets[-1] // VECTOR_BYTES
        require(vectors + apart - 1 <= last_vector, "One pointer reaches both windows.")
        phases = windows.strip.phases if isinstance(windows, Strips) else 1
        require(self.geometry.out_width % (2 * phases) == 0, "The pixels come in pairs.")
        require(self.filters % SUM_LANES == 0 and self.filters > SUM_LANES, "The filters fill several tiles.")
        self.epilogue = job.shared(cheapest_epilogue_of)
        self.shape = _Shape(vectors, apart, self.filters, windows.out_step, self.epilogue.form(may_be_scalar=False))

    def draft(self) -> Routine:
        return _routine(self.shape)

    def constants(self, filters: Array) -> Array:
        shape, tiles = self.shape, filters.reshape(-1, SUM_LANES)
        vectors = self.matrix[tiles].reshape(*tiles.shape, shape.vectors, VECTOR_BYTES)
        order = [(lane, index) for pair in PAIRS for chain in shape.chains for index in chain for lane in pair]
        parts = [
            *(as_bytes(vectors[:, lane, index], np.int8) for lane, index in order),
            as_bytes(self.epilogue.biases(self.layer.folded_bias)[tiles], np.int32),
            *self.epilogue.lanes(shape.form, tiles),
        ]
        return joined(self.epilogue.header(shape.form), np.hstack(parts))


@cache
def _routine(shape: _Shape) -> Routine:
    return _Writer(shape).write()


class _Writer:
    """The first tile of a call stores whatever the registers hold, where the second then stores its results."""

    def __init__(self, shape: _Shape) -> None:
        summary = f"Multiplies two neighbours' {shape.vectors * VECTOR_BYTES} inputs with {shape.filters} filters."
        self.shape, self.asm = shape, Function(HELIUM, "aotc_neighbours", Runs.PARAMETERS, summary)
        asm = self.asm
        asm.stores_apart = True
        self.constants, self.source, self.out, self.pixels = asm.arguments
        self.sums = asm.take_many("sum", SUM_LANES, among=EVEN)
        self.behind, self.other_behind = asm.take("behind", among=LOW), asm.take("other_behind", among=LOW)
        self.writer = EpilogueWriter(asm, shape.form, self.constants)
        self.scaled = [vector(asm, "scaled") for _ in range(2)]

    def write(self) -> Routine:
        asm, shape = self.asm, self.shape
        asm.move(self.behind, self.out)
        asm.advance(self.out, shape.filters)  # to the pixel's end, from which the loop counts back
        for each in self.scaled:
            asm("vmov.i32", each, 0)
        with (
            asm.counted(self.pixels, "pixels", step=2),
            asm.stepping(self.source, 2 * shape.apart * VECTOR_BYTES),
            asm.stepping(self.out, 2 * shape.out_step),
            asm.stepping(self.constants, 0),
            hardware_loop(asm, shape.filters // SUM_LANES),
        ):
            self._tile()
        for step in self._finishing():
            step()
        return asm.finish(is_in_order=True)

    def _tile(self) -> None:
        asm, results = self.asm, [vector(self.asm, "results") for _ in self.scaled]
        steps = self._finishing()
        steps.append(lambda: asm("sub", self.behind, self.out, LR, "lsl #2", note="where this tile's outputs go"))
        count, spread = 2 * self.shape.vectors, len(steps) + 1
        # At even distances among the products, and clear of the end.
        due = [(2 * index + 1) * count // (2 * spread) for index in range(len(steps))]
        for done, _ in enumerate(self._multiply(results)):
            for step, place in zip(steps, due, strict=True):
                if place == done:
                    step()
        self.writer.scale(*self.writer.biased(*results, into=self.scaled))

    def _multiply(self, results: Sequence[Register]) -> Iterator[None]:
        """In two passes. It pauses after each vector."""
        asm, shape = self.asm, self.shape
        for low, high in PAIRS:
            for chain in shape.chains:
                asm(LOAD_WORDS, inputs := vector(asm, "inputs"), at(self.source, chain[0] * VECTOR_BYTES))
                for index in chain:
                    mnemonic = f"vmladav{'a' * (index > 0)}.s8"
                    with asm.scope():
                        weights = [vector(asm, "weights") for _ in range(2)]
                        for total, each in zip(self.sums[:2], weights, strict=True):
                            asm.stream(LOAD_WORDS, each, self.constants)
                            asm(mnemonic, total, inputs, each)
                        asm(LOAD_WORDS, inputs, at(self.source, (index + shape.apart) * VECTOR_BYTES))
                        for total, each in zip(self.sums[2:], weights, strict=True):
                            asm(mnemonic, total, inputs, each)
                    yield
                asm.release(inputs)
            for each, sums in zip(results, (self.sums[:2], self.sums[2:]), strict=True):
                asm("vmov" if low else "vmov.first", Lane(each, high), Lane(each, low), *sums)

    def _finishing(self) -> list[Callable[[], None]]:
        """The steps from scaled sums to stored outputs."""
        asm, (first, second) = self.asm, self.scaled

        def store_second() -> None:
            if self.shape.out_step in HELIUM.table.find(_STORE, 2).offsets:
                asm(_STORE, second, at(self.behind, self.shape.out_step))
            else:
                asm.add_constant(self.other_behind, self.behind, self.shape.out_step)
                asm(_STORE, second, at(self.other_behind))

        return [
            lambda: self.writer.to_halfwords(first, second),
            lambda: self.writer.to_bytes(first),
            lambda: asm("vshr.u32", second, first, 16),
            lambda: asm(_STORE, first, at(self.behind)),
            store_second,
        ]


TILES = [
    GemmTile(
        isa=HELIUM,
        generator=HeliumNeighbours,
        pixels=2,
        channels=SUM_LANES,
        windows=(InPlace, *STRIPS),
        is_specialised=True,
    )
]
