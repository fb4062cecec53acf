"""Convolutions of int8 whose sums fit 24 bits, with four pixels in three multiplications. See `chain_routine`."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from aotc.asm import Routine
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.pixel_list import PixelList
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.linear import linear_layer
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.packing import joined, pad_to_multiple
from aotc.kernels.windows import Sequence, Strips, Windows
from aotc.targets.armv7em.chain_routine import FILTERS, SCALE_BITS, Block, Chain, Header, chain
from aotc.targets.armv7em.linear import DspLinear, as_words, starting_sums
from aotc.targets.armv7em.loads import misaligned_share
from aotc.targets.armv7em.mover import MOVER
from aotc.targets.armv7em.requantize import Epilogue, whole_epilogue

_PIXELS, _MORE_PIXELS = 4, 5
_LEAST_PRODUCTS = 2**15  # of a layer, to repay a kilobyte of code
_LOOP_BYTES = 700  # leave room for the epilogue in a flash cache of 1 KB
_MOST_LINKED = 2
_STRIP_BYTES = 512


def _epilogue(job: Job) -> Epilogue | None:
    """For `Job.shared`."""
    return whole_epilogue(required(job.shared(linear_layer).staircase, "The sums are requantized."), SCALE_BITS)


def _rounds(blocks: int, most: int) -> tuple[int, int]:
    """The blocks ahead of the loop, and those in its round: at most so many in all, for the fewest rounds."""
    if blocks <= most:
        return blocks, 0
    fitting = [each for each in range(1, most + 1) if blocks % each + each <= most]
    best = min(fitting, key=lambda each: (blocks // each, blocks % each + each))
    return blocks % best, best


def _merged(values: Array) -> Array:
    """From one for each filter to `[pair, 2]`: for the totals of both filters, and for those of the upper one."""
    return np.asarray(values.reshape(-1, FILTERS) @ np.array([[1, 0], [256, 1]]))


class _Chained(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        g = self.geometry
        products = job.runs * g.out_height * g.out_width * self.layer.weights.size
        require(products >= _LEAST_PRODUCTS, "The layer repays its code.")
        require(g.out_height * g.out_width >= tile.pixels, "The pixels fill a tile.")
        require(self.filters % FILTERS == 0, "The filters come in pairs.")
        require(self.stairs.reach(SCALE_BITS).max() < 2**31, "The sums fit 24 bits.")
        self.block = block = self._block()
        require(block.code_bytes <= _LOOP_BYTES, "The code for a row of the window fits a flash cache.")
        self.epilogue = required(job.shared(_epilogue), "A high-word formula gives the results.")
        self.column_bytes = self.layer.patch_length // block.taps
        self.words = -(-self.column_bytes // WORD)
        self.blocks = 2 * self.words
        ahead, round = _rounds(self.blocks, _LOOP_BYTES // block.code_bytes)
        self.shape = Chain(
            block=block,
            is_listed=isinstance(windows, PixelList),
            epilogue=self.epilogue.shape,
            linked=math.gcd(self.words, _MOST_LINKED),
            ahead=ahead,
            round=round,
            misaligned=misaligned_share(self._column_step),
            has_offsets=self.weight_format is WeightFormat.OFFSET_BYTES,
        )
        self.workspace_bytes = self._overread + WORD * (self.blocks + 1) * block.columns

    def _block(self) -> Block:
        raise NotImplementedError

    @property
    def _column_step(self) -> int:
        """In bytes, from one column of input to the next."""
        return self.column_bytes

    @property
    def _overread(self) -> int:
        """Bytes after the strip that are read, and so must not change while the links are made."""
        return 0

    def generate(self) -> Routine:
        return chain(self.shape)

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | {
            "linking_turns": self.words // self.shape.linked,
            "pairs": self.filters // FILTERS,
            "rounds": self.blocks // (self.shape.round or 1),
        }

    def constants(self, filters: Array) -> Array:
        pairs, weights = len(filters) // FILTERS, self.matrix[filters].astype(np.int64)
        columns = pad_to_multiple(weights.reshape(len(filters), self.block.taps, -1), WORD, axis=2)
        biases = starting_sums(self.layer, self.epilogue)[filters] >> SCALE_BITS
        starts = [_merged(257 * biases - 128 * weights.sum(axis=1))]
        if self.shape.has_offsets:
            columns = columns - self.offsets[filters, None, None]
            starts.append(_merged(self.offsets[filters]) - [128, 0])
        # From [pair, filter, tap, word, halfword, block] to [pair, word, block, tap, halfword, filter].
        values = columns[:, self.block.tap_order].reshape(pairs, FILTERS, self.block.taps, self.words, 2, 2)
        stored = (values.transpose(0, 3, 5, 2, 4, 1) + np.array([128, 0])).astype(np.int8, order="C")
        constants = self.epilogue.constants[filters].reshape(pairs, -1)
        words = as_words(*starts, stored.reshape(pairs, -1).view("<i4"), constants)
        return joined(self._header(words.nbytes).as_header(), words)

    def _header(self, pairs_bytes: int) -> Header:
        return Header(
            pairs_bytes=pairs_bytes,
            links_bytes=WORD * self.blocks * self.block.columns,
            linking_turns=self.words // self.shape.linked,
        )


class DspChain(_Chained):
    """On a list of pixels, where each window is one column."""

    windows: PixelList

    def _block(self) -> Block:
        """Rows that take whole tiles need no taller bands, and so less RAM."""
        width = self.geometry.out_width
        pixels = _MORE_PIXELS if width % _PIXELS and not width % _MORE_PIXELS else _PIXELS
        require(self.tile.pixels == pixels, "No other chain suits the width of a row better.")
        require(
            self.windows.strip or not self.layer.depth % WORD, "Pixels that are read in place end with a whole word."
        )
        return Block(pixels)

    @property
    def _column_step(self) -> int:
        strip = self.windows.strip
        return strip.pixel_columns * strip.column_bytes if strip else self.column_bytes


class DspSlidingChain(_Chained):
    """On a run of pixels whose windows overlap."""

    windows: Sequence | Strips

    def _block(self) -> Block:
        g, is_sequence = self.geometry, isinstance(self.windows, Sequence)
        taps = g.kernel_height if is_sequence else g.kernel_width
        stride = self.windows.pixel_step * taps // self.layer.patch_length
        require(stride < taps, "Neighbouring windows overlap.")
        return Block(self.tile.pixels, taps, stride)

    @property
    def _overread(self) -> int:
        """By the pixels that fill up the last tile of the longest run, and by the last word."""
        beyond = -self.windows.run % self.tile.pixels * self.windows.pixel_step + -self.column_bytes % WORD
        return beyond + -beyond % WORD

    def _header(self, pairs_bytes: int) -> Header:
        windows = self.windows
        strip_offset = windows.result_bytes if isinstance(windows, Sequence) else 0
        return replace(
            super()._header(pairs_bytes),
            links_offset=windows.workspace_offset + self._overread - strip_offset,
            column_bytes=self.column_bytes,
            pixel_step=windows.pixel_step,
            out_step=windows.out_step,
        )


_tile = partial(GemmTile, isa=ARMV7EM, channels=FILTERS, weights=(WeightFormat.BYTES, WeightFormat.OFFSET_BYTES))
_listed = partial(PixelList, mover=MOVER, reads_first=True)  # as it does if a list is one tile
_SLIDING = tuple(partial(each, mover=MOVER, budget=_STRIP_BYTES) for each in (Strips, Sequence))
TILES = [
    *(_tile(generator=DspChain, pixels=n, windows=(partial(_listed, most_pixels=n),)) for n in (_PIXELS, _MORE_PIXELS)),
    _tile(generator=DspSlidingChain, pixels=_PIXELS, windows=_SLIDING),
]
