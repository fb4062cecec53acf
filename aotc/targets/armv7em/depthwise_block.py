"""What the depthwise tiles that take a block of one channel's outputs share. Each input is loaded once for the block.

One register holds the two latest inputs, for every window that has them under a word of taps. Each input replaces the
older half, so `smlad` and `smladx` take turns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from aotc.asm import Address, Function, Register, at, post_increment
from aotc.asm.thumb import SUFFIXES
from aotc.ir import Array
from aotc.kernels.contract import Job, required
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import joined, pad_to_multiple
from aotc.kernels.windows import Windows
from aotc.targets.armv7em.linear import DspLinear, as_words, starting_sums
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue, with_second_product
from aotc.targets.armv7em.straight import Straight, Value

FREE_REGISTERS = 11  # beside the three that find the constants, the inputs and the outputs
_SCALE_BITS = 1  # the weights are doubled, as double rounding wants the sums
_FIELDS = ("bias", "multiplier", "control")


@dataclass(frozen=True)
class Filter:
    """After any zero point, each channel has its `_FIELDS`, then each line of taps as halfwords, up to a word."""

    lines: int
    taps: int  # in a line, along which the block's windows follow each other
    stride: int
    dilation: int
    epilogue: Form

    @property
    def line_words(self) -> int:
        return -(-self.taps // 2)

    @property
    def nbytes(self) -> int:
        return 4 * (len(_FIELDS) + self.lines * self.line_words)

    @property
    def load(self) -> str:
        return f"ldrs{SUFFIXES[self.epilogue.dtype.size]}"

    def window(self, output: int) -> range:
        """The places of its inputs, from the first output's first."""
        start = output * self.stride
        return range(start, start + self.taps * self.dilation, self.dilation)

    def fits(self, outputs: int) -> bool:
        """Registers hold the sums, the words of taps that a later output still needs, the pair and the next input.

        A store takes four beside the sums.
        """
        words = min(self.line_words, (outputs - 1) * self.stride // 2 + 1)
        return outputs + max(words + 2, 4) <= FREE_REGISTERS

    def pass_header(self, asm: Function, constants: Register) -> None:
        if self.epilogue.takes_zero_point:
            asm.spill(asm.load("zero_point", post_increment(constants, 4)))


class DspBlockDepthwise(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: Windows, taps: int, stride: int, dilation: int) -> None:
        super().__init__(job, tile, windows)
        epilogue = cheapest_epilogue(self.stairs, np.full(self.layer.filters, _SCALE_BITS))
        epilogue = required(epilogue, "A high-word formula gives the results.")
        self.epilogue = with_second_product(epilogue, self.stairs) or epilogue
        self.filter = Filter(self.geometry.taps // taps, taps, stride, dilation, self.epilogue.shape)

    def constants(self, filters: Array) -> Array:
        lines = pad_to_multiple(self.layer.matrix.reshape(-1, self.filter.taps) << _SCALE_BITS, 2, axis=1)
        taps = lines.astype("<i2", order="C").view("<i4").reshape(self.layer.filters, -1)
        words = as_words(starting_sums(self.layer, self.epilogue)[:, None], self.epilogue.constants, taps)
        header = np.array([self.stairs.zero_point] * self.epilogue.shape.takes_zero_point, np.int32)
        return joined(header, words[filters])


class Block:
    """The straight code for one channel."""

    def __init__(self, asm: Function, filter: Filter, constants: Register, outputs: int) -> None:
        self.code, self.filter, self.constants = Straight(asm), filter, constants
        zero_point = [Value("zero_point", ("ldr", asm.slot("zero_point")))] if filter.epilogue.takes_zero_point else []
        self.scaling = [self._field("multiplier"), self._field("control"), *zero_point]
        self.sums = [self._field("bias")] * outputs

    def multiply(self, line: int, input_at: Callable[[int], Value]) -> None:
        """A dilated line is several plain ones, interleaved."""
        dilation = self.filter.dilation
        places = sorted({place for output in range(len(self.sums)) for place in self.filter.window(output)})
        for phase in sorted({place % dilation for place in places}):
            self._multiply(line, [place for place in places if place % dilation == phase], input_at)

    def store(self, output: int, address: Callable[..., Address], *values: Value) -> None:
        """`address` gets the registers of the values."""
        self.code.use(partial(self._store, address), self.sums[output], *self.scaling, *values)

    def _word(self, role: str, index: int) -> Value:
        return Value(role, ("ldr", at(self.constants, 4 * index)))

    def _field(self, name: str) -> Value:
        return self._word(name, _FIELDS.index(name))

    def _multiply(self, line: int, places: Sequence[int], input_at: Callable[[int], Value]) -> None:
        code, filter, sums = self.code, self.filter, self.sums
        words = [self._word("taps", len(_FIELDS) + line * filter.line_words + i) for i in range(filter.line_words)]
        windows = list(map(filter.window, range(len(sums))))
        latest, half = Value("none"), 0  # in which it holds the latest input
        for place in places:
            taps = {output: window.index(place) for output, window in enumerate(windows) if place in window}
            value = input_at(place)
            if not any(tap % 2 for tap in taps.values()):
                latest, half = value, 0
            else:
                low, high = (value, latest) if half else (latest, value)
                latest, half = code.compute("pair", "pkhbt", low, high, f"lsl #{0 if half else 16}"), 1 - half
            for output, tap in taps.items():
                if tap % 2 or tap == filter.taps - 1:
                    mnemonic = (("smlabb", "smlatb"), ("smladx", "smlad"))[tap % 2][half]
                    sums[output] = code.compute("sum", mnemonic, latest, words[tap // 2], sums[output])

    def _store(self, address: Callable[..., Address], total: Register, *registers: Register) -> None:
        asm, epilogue, (multiplier, control, *others) = self.code.asm, self.filter.epilogue, registers
        zero_point = others.pop(0) if epilogue.takes_zero_point else None
        epilogue.requantize(asm, total, multiplier, control, _SCALE_BITS, zero_point=zero_point)
        asm(epilogue.store, total, address(*others))
