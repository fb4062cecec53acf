"""Depthwise convolutions along a row, such as 1x9 or 5x5, by code for the layer's own width.

Each block of pixels goes through all the channels. One pointer visits the window's rows, by the distances between them.
"""

from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import even_share
from aotc.kernels.windows import ENTRY_BYTES, RowList
from aotc.targets.armv7em.depthwise_block import FREE_REGISTERS, Block, DspBlockDepthwise, Filter
from aotc.targets.armv7em.linear import ACTIVATIONS, ALL_BUT_NIBBLES
from aotc.targets.armv7em.mover import MOVER
from aotc.targets.armv7em.straight import Value

_MOST_PRODUCTS = 150  # of a block: they take about 1 KB of code
_MOST_BLOCKS = 7  # that are written out


@dataclass(frozen=True)
class Row:
    filter: Filter
    geometry: Geometry
    padding: int
    pixels: int  # in a block

    @property
    def runs(self) -> list[tuple[range, int]]:
        """The pixels of each block that is written out, and its trips. Only whole blocks inside the row repeat."""
        g, runs = self.geometry, list[tuple[range, int]]()
        was_plain = False
        for first in range(0, g.out_width, self.pixels):
            block = range(first, min(first + self.pixels, g.out_width))
            is_inside = g.columns(first).start >= 0 and g.columns(block[-1])[-1] < g.width
            is_plain = is_inside and len(block) == self.pixels
            runs.append((runs[-1][0], runs.pop()[1] + 1) if is_plain and was_plain else (block, 1))
            was_plain = is_plain
        return runs


class DspRowDepthwise(DspBlockDepthwise):
    def __init__(self, job: Job, tile: LinearTile, windows: RowList) -> None:
        g, slide = windows.geometry, windows.slide
        require(slide.multiplier == 1, "Each channel has one filter of its own.")
        require((g.kernel_height, g.kernel_width, g.dilation_x) != (3, 3, 1), "The window is not a plain 3x3.")
        require(min(g.out_width, _MOST_PRODUCTS // g.taps) > 1, "Several pixels share a block.")
        super().__init__(job, tile, windows, g.kernel_width, g.stride_x, g.dilation_x)
        widths = range(1, _MOST_PRODUCTS // g.taps + 1)
        self.shape = Row(self.filter, g, slide.padding, even_share(g.out_width, max(filter(self.filter.fits, widths))))
        require(len(self.shape.runs) <= _MOST_BLOCKS, "Few pixels reach beyond the edges.")
        span = min(self.filter.window(self.shape.pixels - 1)[-1], g.width - 1)
        require(max(span, self.shape.pixels - 1) * slide.pixel_bytes < REACH, "Offsets reach the columns.")
        self.rereads = -(-g.out_width // self.shape.pixels)
        self.extra_flash_bytes = self.routine.code_bytes

    def generate(self) -> Routine:
        return _routine(self.shape)


@cache
def _routine(shape: Row) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Row) -> None:
        self.shape, self.filter, self.geometry = shape, shape.filter, (g := shape.geometry)
        self.size = shape.filter.epilogue.dtype.size
        self.pixel_bytes = g.channels * self.size
        summary = f"A depthwise convolution of {g.kernel_height}x{g.kernel_width} taps, for a row of {g.out_width}."
        self.asm = asm = Function(ARMV7EM, f"aotc_depthwise_row_{shape.filter.epilogue}", RowList.PARAMETERS, summary)
        asm.stores_apart = True
        self.constants, listed, self.out, unused = asm.arguments
        self.row, self.column = asm.reuse(unused, "row"), 0  # at which it points
        self.filter.pass_header(asm, self.constants)
        self._save_distances(listed)
        asm.release(listed)

    def write(self) -> Routine:
        asm, g = self.asm, self.geometry
        all_constants = g.channels * self.filter.nbytes
        with asm.scope():
            asm.add_constant(end := asm.take("end"), self.constants, all_constants)
            asm.save(end)
        for pixels, trips in self.shape.runs:
            start = max(0, g.columns(pixels[0]).start)
            asm.skip(self.row, (start - self.column) * self.pixel_bytes)
            self.column = start
            with asm.repeated_in_frame("blocks", trips):
                with asm.loop(g.channels) as next_channel:
                    self._block(pixels)
                    asm("bne", next_channel)
                asm.skip(self.constants, -all_constants)
                asm.skip(self.row, (len(pixels) * g.stride_x - 1) * self.pixel_bytes)
                asm.skip(self.out, (len(pixels) - 1) * self.pixel_bytes)
            self.column += trips * len(pixels) * g.stride_x
        return asm.finish()

    def _save_distances(self, listed: Register) -> None:
        """From each row to the next, and from the last to the first one's next channel. Leaves the pointer there."""
        asm, lines = self.asm, self.filter.lines
        asm("ldr", self.row, at(listed))
        for line in range(lines) if lines > 1 else ():
            with asm.scope():
                here, distance = (asm.load("row", at(listed, ENTRY_BYTES * (y % lines))) for y in (line, line + 1))
                asm("subs", distance, distance, here)
                asm.add_constant(distance, distance, self.size * (line == lines - 1))
                asm.store(distance, asm.slot(f"distance{line}"))

    def _block(self, pixels: range) -> None:
        """Leaves the flags to say whether this channel is the last."""
        asm, lines = self.asm, self.filter.lines
        block = Block(asm, self.filter, self.constants, len(pixels))
        for line in range(lines):
            block.multiply(line, partial(self._input, block, self.geometry.columns(pixels[0]).start))
            if lines > 1:
                block.code.use(partial(asm, "add", self.row), Value("distance", ("ldr", asm.slot(f"distance{line}"))))
            if line < lines - 1:
                block.code.fence()
        for index in range(len(pixels)):
            block.store(index, partial(at, self.out, index * self.pixel_bytes))
        block.code.use(self._next_channel, Value("end", ("ldr", asm.slot("end"))))
        block.code.write(FREE_REGISTERS)

    def _input(self, block: Block, left: int, place: int) -> Value:
        if 0 <= (column := left + place) < self.geometry.width:
            return Value("value", (self.filter.load, at(self.row, (column - self.column) * self.pixel_bytes)))
        return block.code.compute("padding", "movw", self.shape.padding & 0xFFFF)

    def _next_channel(self, end: Register) -> None:
        asm = self.asm
        for pointer in [self.out, *[self.row] * (self.filter.lines == 1)]:
            asm("adds", pointer, self.size)
        asm("adds", self.constants, self.filter.nbytes)
        asm("cmp", self.constants, end)


TILES = [
    DepthwiseTile(
        isa=ARMV7EM,
        generator=DspRowDepthwise,
        activations=ACTIVATIONS,
        weights=ALL_BUT_NIBBLES,
        windows=(partial(RowList, mover=MOVER),),
    )
]
