"""Pools and reductions over a whole image, a word of channels at a time."""

from functools import cache

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.pool.totals import FINISH_PARAMETERS, FOLD_PARAMETERS, TotalsMicroKernel, TotalsTile
from aotc.kernels.tiles import Tile
from aotc.targets.armv7em.clamp import clamp_lanes, keep_greater
from aotc.targets.armv7em.loads import load_words, misaligned_share
from aotc.targets.armv7em.requantize import Form, cheapest_epilogue

_LANES = 4
_BATCH = 4  # pixels that are loaded together
_WIDEST = 256  # so many bytes add up to 16 bits


class DspTotals(TotalsMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        totals = self.totals
        require(totals.is_maximum or totals.width <= _WIDEST, f"A row has at most {_WIDEST} pixels.")
        require(not totals.stairs.may_wrap, "Requantization does not overflow.")
        epilogue = cheapest_epilogue(totals.stairs, np.zeros(1, np.int64))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")

    def counts(self) -> dict[str, float]:
        return {"channels": self.totals.channels}

    def generate(self) -> Routine:
        return _fold(self.totals.width, self.totals.channels, self.totals.is_maximum)

    def finish(self) -> Routine:
        return _finish(self.epilogue.shape)

    def constants(self) -> Array:
        epilogue, stairs = self.epilogue, self.totals.stairs
        return np.array([*epilogue.offsets, *epilogue.constants[0], stairs.low, stairs.high]).astype(np.int32)


@cache
def _fold(width: int, channels: int, is_maximum: bool) -> Routine:
    return _Folder(width, channels, is_maximum).write()


class _Folder:
    def __init__(self, width: int, channels: int, is_maximum: bool) -> None:
        self.width, self.channels, self.is_maximum = width, channels, is_maximum
        self.asm = Function(ARMV7EM, "aotc_fold", FOLD_PARAMETERS, f"Folds a row of {width} pixels into the totals.")
        self.row, self.totals, *unused = self.asm.arguments
        self.asm.release(*unused)

    def write(self) -> Routine:
        for lanes, trips in zip((_LANES, 1), divmod(self.channels, _LANES), strict=True):
            if trips:
                with self.asm.repeated(trips), self.asm.stepping(self.row, lanes):
                    self._join(self._along_row(lanes), lanes)
        return self.asm.finish()

    def _along_row(self, lanes: int) -> list[Register]:
        """The results of the even channels and of the odd, as halfwords."""
        asm, batch = self.asm, min(_BATCH, 1 + (REACH - 1) // self.channels)
        halves = [asm.take("even"), asm.take("odd")][:lanes]
        rounds = (self.width - 1) // batch
        first = self.width - rounds * batch
        self._pixels(halves, range(first), is_first=True)
        if rounds:
            asm.advance(self.row, (first - batch) * self.channels)
            with asm.repeated(rounds):
                asm.advance(self.row, batch * self.channels)
                self._pixels(halves, range(batch), is_first=False)
        if self.is_maximum:
            for odd in halves[1:]:
                asm("sxtb16", odd, halves[0], "ror #8")
            asm("sxtb16", halves[0], halves[0])
        return halves

    def _pixels(self, halves: list[Register], pixels: range, is_first: bool) -> None:
        asm, is_word = self.asm, len(halves) > 1
        with asm.scope():
            values, misaligned = asm.take_many("values", len(pixels)), is_word * misaligned_share(self.channels)
            for x, value in zip(pixels, values, strict=True):
                asm("ldr" if is_word else "ldrb", value, at(self.row, x * self.channels, misaligned))
            for x, value in zip(pixels, values, strict=True):
                starts = is_first and not x
                if not self.is_maximum:
                    for half, rotation in zip(halves, ((), ("ror #8",)), strict=False):
                        asm(*(("sxtb16", half) if starts else ("sxtab16", half, half)), value, *rotation)
                elif starts:
                    asm.move(halves[0], value)
                else:
                    with asm.scope():
                        keep_greater(asm, 8, halves[0], value, asm.take("difference"))

    def _join(self, halves: list[Register], lanes: int) -> None:
        asm = self.asm
        load_words(asm, totals := asm.take_many("total", lanes), self.totals)
        for lane, total in enumerate(totals):
            half, rotation = halves[lane % 2], ["ror #16"] * (lane // 2)
            if self.is_maximum:
                with asm.scope():
                    asm("sxth", value := asm.take("value"), half, *rotation)
                    keep_greater(asm, 16, total, value, asm.take("difference"))
            else:
                asm("sxtah", total, total, half, *rotation)
            asm.store(total, post_increment(self.totals, 4))


@cache
def _finish(epilogue: Form) -> Routine:
    asm = Function(ARMV7EM, "aotc_finish_totals", FINISH_PARAMETERS, "Requantizes the totals.")
    constants, totals, out, left = asm.arguments
    offset, multiplier, control, low, high = loaded = [
        *map(asm.take, ("offset", "multiplier", "control", "low", "high"))
    ]
    load_words(asm, loaded, constants)
    asm.release(constants)
    with asm.counted(left, "channels"):
        total = asm.load("total", post_increment(totals, 4))
        asm("add", total, offset)
        epilogue.requantize(asm, total, multiplier, control, scale_bits=0)
        clamp_lanes(asm, 16, total, low, high)
        asm(epilogue.store, total, post_increment(out, 1))
    return asm.finish()


TILES = [TotalsTile(isa=ARMV7EM, generator=DspTotals, channels=_LANES)]
