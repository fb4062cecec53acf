"""Depthwise convolutions along time: a block of outputs of one channel loads each input that they share once.

One register holds the two latest inputs, for every window that has them under a word of taps. An even input replaces
its low half and an odd one its high half, so `smlad` and `smladx` take turns.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.depthwise.tiles import DepthwiseTile
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.windows import RowBlocks
from aotc.kernels.windows.row_blocks import ENTRY_BYTES
from aotc.targets.armv7em.linear import ACTIVATIONS, ALL_BUT_NIBBLES, DspLinear, as_words, starting_sums
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue
from aotc.targets.armv7em.straight import Straight, Value

_SCALE_BITS = 1  # the weights are doubled, as double rounding wants the sums
_FREE_REGISTERS = 11  # beside the channel's offset, and the pointers to the list and the constants
_MOST_TAPS = 31  # take about 1 KB of code
_LEAN_BLOCK, _LITTLE_BYTES = 4, 512  # a block's outputs are in RAM beside all its inputs
_FIELDS = ("bias", "multiplier", "control")


@dataclass(frozen=True)
class Column:
    """From the last channel to the first, each has its `_FIELDS` and then its taps as halfwords."""

    outputs: int
    taps: int
    stride: int
    channels: int
    epilogue: Form

    @property
    def inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    @property
    def tap_words(self) -> int:
        return -(-self.taps // 2)

    @property
    def registers(self) -> int:
        """For the sums, the words of taps that a later output still needs, the pair and the next input."""
        return self.outputs + min(self.tap_words, (self.outputs - 1) * self.stride // 2 + 1) + 2


class DspColumnDepthwise(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: RowBlocks) -> None:
        super().__init__(job, tile, windows)
        g, outputs = self.geometry, windows.block_rows
        require(g.kernel_height <= _MOST_TAPS, f"A window has at most {_MOST_TAPS} taps.")
        is_lean = (
            outputs <= max(_LEAN_BLOCK, g.kernel_height) or outputs * windows.slide.out_pixel_bytes <= _LITTLE_BYTES
        )
        require(is_lean, "A block takes little RAM, or no more than a window.")
        epilogue = cheapest_epilogue(self.stairs, np.full(self.layer.filters, _SCALE_BITS))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        self.shape = Column(outputs, g.kernel_height, g.stride_y, g.channels, self.epilogue.shape)
        require(self.shape.registers <= _FREE_REGISTERS, "The taps that an input meets fit the registers.")
        self.extra_flash_bytes = self.routine.code_bytes

    def generate(self) -> Routine:
        return _routine(self.shape)

    def constants(self, filters: Array) -> Array:
        taps = pad_to_multiple(self.layer.matrix << _SCALE_BITS, 2, axis=1).astype("<i2", order="C").view("<i4")
        return as_words(starting_sums(self.layer, self.epilogue)[:, None], self.epilogue.constants, taps)[::-1]


@cache
def _routine(shape: Column) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Column) -> None:
        self.shape, self.size = shape, shape.epilogue.dtype.size
        summary = f"A depthwise convolution of {shape.taps} taps along time, for {shape.outputs} rows."
        name = f"aotc_column_{shape.taps}x{shape.outputs}_{shape.epilogue}"
        self.asm = asm = Function(ARMV7EM, name, RowBlocks.PARAMETERS, summary)
        asm.stores_apart = True
        self.constants, self.rows = asm.arguments
        self.offset = asm.constant("offset", (shape.channels - 1) * self.size)

    def write(self) -> Routine:
        asm, shape, code = self.asm, self.shape, Straight(self.asm)
        with asm.loop(shape.channels) as next_channel:
            sums = self._multiply(code)
            multiplier, control = self._constant("multiplier"), self._constant("control")
            for y in reversed(range(shape.outputs)):
                out = Value("out", ("ldr", at(self.rows, ENTRY_BYTES * y)))
                code.use(self._store, sums[y], multiplier, control, out)
            code.write(_FREE_REGISTERS)
            asm.advance(self.constants, 4 * (len(_FIELDS) + shape.tap_words))
            asm("subs", self.offset, self.size)
            asm("bge", next_channel)
        return asm.finish()

    def _constant(self, field: str) -> Value:
        return Value(field, ("ldr", at(self.constants, 4 * _FIELDS.index(field))))

    def _input(self, y: int) -> Value:
        entry = at(self.rows, ENTRY_BYTES * (self.shape.outputs + y))
        return Value("value", (f"ldrs{SUFFIXES[self.size]}", entry), self.offset)

    def _multiply(self, code: Straight) -> list[Value]:
        shape = self.shape
        words = [
            Value("taps", ("ldr", at(self.constants, 4 * (len(_FIELDS) + each)))) for each in range(shape.tap_words)
        ]
        sums = [self._constant("bias")] * shape.outputs
        latest, half = self._input(0), 0  # in which it holds the latest input
        for y in range(1, shape.inputs):
            under = {x: tap for x in range(shape.outputs) if 0 <= (tap := y - x * shape.stride) < shape.taps}
            ends_words = {x: tap for x, tap in under.items() if tap % 2}
            value = self._input(y)
            if not ends_words:
                latest, half = value, 0
            elif half:
                latest, half = code.compute("pair", "pkhbt", value, latest, "lsl #0"), 0
            else:
                latest, half = code.compute("pair", "pkhbt", latest, value, "lsl #16"), 1
            for x, tap in under.items():
                if x in ends_words:
                    sums[x] = code.compute("sum", "smlad" if half else "smladx", latest, words[tap // 2], sums[x])
                elif tap == shape.taps - 1:
                    sums[x] = code.compute("sum", f"smla{'bt'[half]}b", latest, words[-1], sums[x])
        return sums

    def _store(self, total: Register, multiplier: Register, control: Register, out: Register) -> None:
        epilogue = self.shape.epilogue
        epilogue.requantize(self.asm, total, multiplier, control, _SCALE_BITS)
        self.asm(epilogue.store, total, at(out, self.offset))


_tile = partial(DepthwiseTile, isa=ARMV7EM, activations=ACTIVATIONS, weights=ALL_BUT_NIBBLES, windows=(RowBlocks,))
TILES = [_tile(generator=DspColumnDepthwise, pixels=pixels) for pixels in (6, _LEAN_BLOCK)]
