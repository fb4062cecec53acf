"""Pools and reductions over all pixels: four channels from each word of a row, or one at a time."""

from functools import cache

from aotc.asm import Function, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, load_next, store_next, to_high
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.pool.totals import FINISH_PARAMETERS, FOLD_PARAMETERS, TotalsMicroKernel, TotalsTile
from aotc.kernels.tiles import Tile
from aotc.targets.armv6m.fields import BYTE_ORDER, extract
from aotc.targets.armv6m.frames import copy_to_slots, header_words
from aotc.targets.armv6m.requantize import Form, limit, product_epilogue, scale, store


class ChannelTotals(TotalsMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        require(self.totals.channels % tile.channels == 0, "The channels fill their tiles.")
        self.epilogue = product_epilogue(self.totals.stairs)

    def generate(self) -> Routine:
        return _fold(self.tile.channels, self.totals.is_maximum)

    def finish(self) -> Routine:
        return _finish(self.epilogue.form, tuple(self.epilogue.header))

    def constants(self) -> Array:
        return header_words(self.epilogue.header)

    def counts(self) -> dict[str, float]:
        return super().counts() | {"channels": self.totals.channels}


@cache
def _fold(count: int, is_maximum: bool) -> Routine:
    asm = Function(ARMV6M, "aotc_fold_row", FOLD_PARAMETERS, f"Folds a row into the totals, {count} at a time.")
    row, pointer, width, channels = asm.arguments
    asm("subs", width, 1)
    asm("muls", width, channels)
    last_pixel, end = to_high(asm, asm.reuse(width, "last_pixel")), asm.take("end", HIGH)
    asm.move(end, row)
    asm("add", end, channels)
    with asm.until(row, end, "tiles"):
        totals = asm.take_many("total", count, HIGH)
        with asm.scope():
            load_next(asm, pointer, *(words := asm.take_many("total", count)))
            for total, word in zip(totals, words, strict=True):
                asm.move(total, word)
        asm.move(offset := asm.take("offset"), last_pixel)
        with asm.loop("width") as top:
            word, value = asm.take("values"), asm.take("value")
            asm("ldr" if count > 1 else "ldrsb", word if count > 1 else value, at(row, offset))
            for step, channel in enumerate(BYTE_ORDER[:count]):
                if count > 1:
                    extract(asm, value, word, step, 8)
                if is_maximum:
                    limit(asm, totals[channel], "bge", value)
                else:
                    asm("add", totals[channel], value)
            asm("subs", offset, offset, channels)
            asm("bpl", top)
        asm.release(offset)
        for total, word in zip(totals, words := asm.take_many("total", count), strict=True):
            asm.move(word, total)
        asm("subs", pointer, 4 * count)
        store_next(asm, pointer, *words)
        asm("adds", row, count)
    return asm.finish()


@cache
def _finish(form: Form, slots: tuple[str, ...]) -> Routine:
    asm = Function(ARMV6M, "aotc_finish_totals", FINISH_PARAMETERS, "Requantizes each channel's total.")
    header, totals, out, channels = asm.arguments
    copy_to_slots(asm, header, slots)
    asm.release(header)
    asm("adds", channels, channels, out)
    with asm.until(out, to_high(asm, asm.reuse(channels, "end")), "channels"):
        load_next(asm, totals, x := asm.take("total"))
        scale(asm, form, x)
        store(asm, form.output, x, at(out))
        asm("adds", out, 1)
    return asm.finish()


TILES = [TotalsTile(isa=ARMV6M, generator=ChannelTotals, channels=channels) for channels in (4, 1)]
