"""Depthwise convolutions along time, whose block of outputs and their inputs are each a row of their own."""

from functools import cache, partial

from aotc.asm import Address, Function, Routine, at
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.windows import ENTRY_BYTES, RowBlocks
from aotc.targets.armv7em.depthwise_block import FREE_REGISTERS, Block, DspBlockDepthwise, Filter
from aotc.targets.armv7em.linear import ACTIVATIONS, ALL_BUT_NIBBLES
from aotc.targets.armv7em.straight import Value

_MOST_TAPS = 31  # take about 1 KB of code
_LEAN_BLOCK, _LITTLE_BYTES = 4, 512  # a block's outputs are in RAM beside all its inputs


class DspColumnDepthwise(DspBlockDepthwise):
    def __init__(self, job: Job, tile: LinearTile, windows: RowBlocks) -> None:
        g, self.outputs = windows.geometry, windows.block_rows
        require(g.kernel_height <= _MOST_TAPS, f"A window has at most {_MOST_TAPS} taps.")
        is_little = self.outputs * windows.slide.out_pixel_bytes <= _LITTLE_BYTES
        is_lean = is_little or self.outputs <= max(_LEAN_BLOCK, g.kernel_height)
        require(is_lean, "A block takes little RAM, or no more than a window.")
        super().__init__(job, tile, windows, g.kernel_height, g.stride_y, g.dilation_y)
        require(self.filter.fits(self.outputs), "The taps that an input meets fit the registers.")
        self.extra_flash_bytes = self.routine.code_bytes

    def generate(self) -> Routine:
        return _routine(self.filter, self.outputs, self.geometry.channels)

    def constants(self, filters: Array) -> Array:
        """From the last channel, so that its offset can count down."""
        return super().constants(filters[::-1])


@cache
def _routine(filter: Filter, outputs: int, channels: int) -> Routine:
    summary, size = f"A depthwise convolution along time, for {outputs} rows.", filter.epilogue.dtype.size
    asm = Function(ARMV7EM, f"aotc_depthwise_column_{filter.taps}_{filter.epilogue}", RowBlocks.PARAMETERS, summary)
    asm.stores_apart = True
    constants, rows = asm.arguments
    filter.pass_header(asm, constants)
    offset = asm.constant("offset", (channels - 1) * size)

    def entry(index: int) -> Address:
        return at(rows, ENTRY_BYTES * index)

    with asm.loop(channels) as next_channel:
        block = Block(asm, filter, constants, outputs)
        block.multiply(0, lambda y: Value("value", (filter.load, entry(outputs + y)), offset))
        for y in reversed(range(outputs)):
            block.store(y, lambda out: at(out, offset), Value("out", ("ldr", entry(y))))
        block.code.write(FREE_REGISTERS)
        asm.advance(constants, filter.nbytes)
        asm("subs", offset, size)
        asm("bge", next_channel)
    return asm.finish()


_tile = partial(DepthwiseTile, isa=ARMV7EM, activations=ACTIVATIONS, weights=ALL_BUT_NIBBLES, windows=(RowBlocks,))
TILES = [_tile(generator=DspColumnDepthwise, pixels=pixels) for pixels in (6, _LEAN_BLOCK)]
