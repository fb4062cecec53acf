"""Blending in C, with the layer's sizes in the code."""

from pathlib import Path
from typing import Any

from aotc.kernels.code import C_FRAME_BYTES, Call, c_type, define
from aotc.kernels.contract import Job, Kernel, require
from aotc.kernels.requantize.rescaler import Rescale, Rescaler, initialiser
from aotc.kernels.resize.blending import HALFWORD_BITS, SIGN_BIT, Blending, BlendParams, Snapping
from aotc.ops.fixed_point import Rounding
from aotc.ops.resample import Resize

HERE = Path(__file__).parent
_UNROLLED_TAPS = 8  # in a round of a loop


class Blend(Kernel):
    """All of a window's taps at once, which needs no scratch."""

    computes = (Resize,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.blending = b = job.shared(Blending)
        self.rescaler = None if b.keeps_scale else Rescaler(b.multiplier, Rounding.EVEN, b.bounds, b.output, b.clamp)

    @property
    def _result_cycles(self) -> int:
        return 5 + 2 * self.blending.is_wide + (self.rescaler.cycles if self.rescaler else 0)

    def cycles(self, rows: int) -> float:
        b = self.blending
        element = b.width * (2.5 * b.height + 1) + self._result_cycles
        return 40 + rows * (15 * (b.height + 1) + b.pixels * (6 + 2 * b.height + 2 * b.width + b.channels * element))

    def emit(self) -> Call:
        b = self.blending
        return self._call("blend", b.channels, unrolling=max(1, _UNROLLED_TAPS // (b.height * b.width)))

    def _call(self, stem: str, pixel_step: int, **context: Any) -> Call:
        b, rescaler = self.blending, self.rescaler
        function = define(
            HERE / f"{stem}.c.j2",
            f"aotc_{stem}",
            frame_bytes=C_FRAME_BYTES + 24 * (b.height + b.width),
            is_specialised=True,
            Params=BlendParams,
            Rescale=Rescale,
            b=b,
            each_tap=lambda stem, step: {f"{stem}{i}": step for i in range(b.height)},
            element_t=c_type(b.input.dtype),
            rescale=rescaler.function if rescaler else None,
            rescale_initialiser=initialiser(rescaler.parameters) if rescaler else None,
            **context,
        )
        to_upper_word = 32 - b.dropped if b.is_wide else 0
        rows = b.row_table(scale_bits=int(b.interpolates))  # twice the difference makes Q31 an upper word
        return Call(function, BlendParams(rows=rows, columns=b.column_table(pixel_step, to_upper_word)))


class BlendInPasses(Blend):
    """Each input column is blended down its rows once, for all the pixels that lie beside it."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        b = self.blending
        require(b.pixels > 1, "There are two axes.")
        self.shares_words = b.fits_halfwords and b.channels % 4 == 0  # two totals have one
        self.scratch_bytes = (2 if self.shares_words else 4) * b.row_length

    def cycles(self, rows: int) -> float:
        b = self.blending
        down, along = (3.5, 7) if self.shares_words else (2.5 * b.height + 2, 2.5 * b.width + self._result_cycles)
        pixel = 7 + 2 * b.width + b.channels * along
        return 40 + rows * (15 * (b.height + 1) + b.row_length * down + b.pixels * pixel)

    def emit(self) -> Call:
        b = self.blending
        if not self.shares_words:
            return self._call("blend_in_passes", b.channels, unrolling=_UNROLLED_TAPS // max(b.height, b.width, 2))
        return self._call("blend_in_halves", b.channels // 2, snapping=_of_unsigned(b.snapping))


def _of_unsigned(snapping: Snapping) -> Snapping:
    """Of a halfword whose sign bit is flipped."""
    bits, addend, bit, gain = snapping
    return Snapping(bits, addend + gain, 7 + HALFWORD_BITS, -gain) if bit == SIGN_BIT else snapping


KERNELS = [Blend, BlendInPasses]
