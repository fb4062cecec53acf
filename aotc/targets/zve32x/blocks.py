"""The loops of a matrix product: over tiles of listed pixels, blocks of filters, and rounds of taps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import ZERO
from aotc.asm.zve32x import ZVE32X, Vectors
from aotc.kernels.code import load_fields
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.padded_rows import PaddedRows
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, PATCH, PixelList
from aotc.kernels.gemm.sequence_list import listed_pixels
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.windows import Windows
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.zve32x.mover import MOVER
from aotc.targets.zve32x.requantize import EpilogueWriter, Form, epilogue_of

STRATEGIES = (partial(listed_pixels, mover=MOVER), partial(PaddedRows, mover=MOVER))
_ROUNDS = (16, 8, 4)  # in taps
_MOST_PRODUCTS = 64  # of a vector by a value in a round, which keeps its code under 1 KB
_LEAST_LOOPED = 16  # taps


@dataclass(frozen=True)
class Loops:
    lanes: int
    pixels: int
    unrolled: int  # taps in a round, or 0 if there is no loop
    round_step: int  # in a patch, in bytes
    last_taps: int
    form: Form


def _round_taps(length: int, pixels: int) -> int:
    """Layers with no taps left over share their code, and the more so if the rounds are short."""
    fitting = (taps for taps in _ROUNDS if length % taps == 0 and taps * pixels <= _MOST_PRODUCTS)
    return next(fitting, _ROUNDS[1])


class BlockProduct(LinearMicroKernel):
    filters_per_lane = 1

    def __init__(self, job: Job, tile: LinearTile, windows: Windows) -> None:
        super().__init__(job, tile, windows)
        require(2 * self.filters > tile.channels or tile.channels <= 16, "The filters fill half the lanes.")
        require(tile.pixels < 2 * self.geometry.out_height * self.geometry.out_width, "The pixels fill half a tile.")
        self.epilogue, length = job.shared(epilogue_of), self.layer.patch_length
        size = self.layer.input.type.dtype.size
        if isinstance(windows, PaddedRows):
            require(self.weight_format is not WeightFormat.NIBBLES, "The weights are bytes.")
            taps, self.rounds, step = windows.row_taps, self.geometry.kernel_height, windows.pitch
            require(taps * tile.pixels <= 2 * _MOST_PRODUCTS, "The code for a row of the window is short.")
        else:
            taps = _round_taps(length, tile.pixels)
            self.rounds, step = length // taps if length >= _LEAST_LOOPED else 0, taps * size
        self.looped_bytes = self.rounds * step
        self.loops = Loops(
            lanes=tile.channels // self.filters_per_lane,
            pixels=tile.pixels,
            unrolled=taps * bool(self.rounds),
            round_step=step,
            last_taps=length - self.rounds * taps,
            form=self.epilogue.form,
        )

    def counts(self, pixels: int) -> dict[str, float]:
        return super().counts(pixels) | {"blocks": -(-self.filters // self.tile.channels), "rounds": self.rounds}


class BlockWriter:
    """The `Header` counts lanes as its filters, and has the bytes of a patch that the rounds cover as its length."""

    def __init__(self, loops: Loops, name: str, summary: str) -> None:
        self.loops, self.asm = loops, Function(ZVE32X, name, PixelList.PARAMETERS, summary)
        self.vectors = Vectors(self.asm, loops.lanes)
        self.header, self.pixel, self.pixels_end, self.workspace = self.asm.arguments

    def write(self) -> Routine:
        asm = self.asm
        self.epilogue = EpilogueWriter(self.vectors, self.loops.form, self.header)
        with asm.until(self.pixel, self.pixels_end, "pixels"):
            (left,) = load_fields(asm, self.header, Header, "filters")
            self.bytes, self.words = open_streams(asm, self.header)
            offset = asm.constant("out_offset", 0)
            with asm.until(left, ZERO, "blocks"):
                self.block(self.vectors.take_block(left), offset)
            asm.advance(self.pixel, self.loops.pixels * ENTRY_BYTES)
        return asm.finish()

    def block(self, count: Register, offset: Register) -> None:
        """Of `count` lanes. It moves the streams, and the `offset` of its outputs in a pixel."""
        raise NotImplementedError

    def listed(self, role: str, field: int) -> list[Register]:
        return [self.asm.load(f"{role}{i}", at(self.pixel, i * ENTRY_BYTES + field)) for i in range(self.loops.pixels)]

    def over_taps(self, multiply: Callable[[Sequence[Register], int], None]) -> None:
        """`multiply` writes the code for so many taps from the patches on."""
        asm, loops = self.asm, self.loops
        patches = self.listed("patch", PATCH)
        if loops.unrolled:
            end = asm.load("patch_end", at(self.header, Header.offset_of("length")))
            asm("add", end, end, patches[0])
            with asm.until(patches[0], end, "rounds"):
                multiply(patches, loops.unrolled)
                for patch in patches:
                    asm.advance(patch, loops.round_step)
            asm.release(end)
        with asm.scope():
            multiply(patches, loops.last_taps)
