"""The input transform of Winograd's F(2x2, 3x3): from a block's four rows to its records."""

from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array
from aotc.kernels.gemm.winograd import ABREAST, TRANSFORM_PARAMETERS, Records
from aotc.targets.armv7em.loads import load_words, misaligned_share, stepping

# For each place in a row of four: the operation, and the two columns of the tile that it takes.
_COMBINATIONS = (("sadd16", 1, 2), ("ssub16", 3, 1), ("ssub16", 1, 2), ("ssub16", 2, 0))
# A row is subtracted by adding its complement and 1. The sign bit asks for the complement. It and its twin in the
# other half cancel, since each position is the sum or the difference of two columns.
_SUBTRACTING = 0x80018001
_WORD_BYTES = 8 * ABREAST  # of a record, for a word of channels

Halves = list[Register]  # the odd channels of a word, and the even


def in_record_order(weights: Array) -> Array:
    """Along the last axis. A last word that would not be full starts earlier, and has zeros for what it repeats."""
    channels = weights.shape[-1]
    places = np.arange(channels + -channels % 4)
    places[-4:] = np.where(np.arange(4) < -channels % 4, channels, np.arange(channels - 4, channels))
    order = places.reshape(-1, 4)[:, [1, 3, 0, 2]].ravel()[: 2 * pairs_of(channels)]
    return np.concatenate([weights, np.zeros_like(weights[..., :1])], axis=-1)[..., order]


def pairs_of(channels: int) -> int:
    """The odd channels of a word come first, so that one more channel than whole words costs only one pair."""
    return -(-channels // 4) * 2 - (channels % 4 == 1)


@cache
def transform(layout: Records) -> Routine:
    """The sum of the middle two rows in the list, and then the difference of each row and the next."""
    summary = "Transforms four rows of six pixels."
    asm = Function(ARMV7EM, f"aotc_winograd_transform_{layout.channels}", TRANSFORM_PARAMETERS, summary)
    (rows, records), words, done = asm.arguments, -(-layout.channels // 4), asm.label()
    load_words(asm, pair := [asm.take("upper"), asm.take("lower")], rows, 4)
    asm("add", last := asm.take("last"), rows, 12)
    asm.spill(rows, last)
    sign = asm.constant("sign", 0)
    with asm.loop(4) as next_row:
        with asm.scope(), asm.counted(left := asm.constant("words", words), words):
            _word(asm, layout, pair, sign, records)
            if layout.channels % 4:
                asm("cmp", left, 2)
                asm("itt", "eq", note="the last word overlaps")
                for row in pair:
                    asm("subeq", row, -layout.channels % 4)
        asm("cmp", rows := asm.fetch("rows"), asm.fetch("last"))
        asm("beq", done, taken=1 / 4)
        asm("ldr", pair[1], at(rows, 4))
        asm("ldr", pair[0], post_increment(rows, 4))
        asm.save(rows)
        asm.set(sign, _SUBTRACTING)
        asm.advance(records, 4 * layout.pitch - words * _WORD_BYTES)
        asm("b", next_row)
    asm.place(done)
    return asm.finish()


def _word(asm: Function, layout: Records, rows: list[Register], sign: Register, records: Register) -> None:
    columns, load = dict[int, Halves](), partial(_load_column, asm, layout.channels, rows)
    for tile in reversed(range(ABREAST)):
        loaded = {column: load(column) for column in reversed(range(2 * tile, 2 * tile + 4)) if column not in columns}
        columns |= {column: _combine_rows(asm, *words, sign) for column, words in loaded.items()}
        with asm.scope():
            value = asm.take("value")
            for place, (mnemonic, left, right) in reversed(list(enumerate(_COMBINATIONS))):
                for half in (1, 0):
                    asm(mnemonic, value, columns[2 * tile + left][half], columns[2 * tile + right][half])
                    asm(
                        "str", value, stepping(records, place * layout.pitch + 4 * (ABREAST * half + tile), _WORD_BYTES)
                    )
        asm.release(*columns[2 * tile + 2], *columns[2 * tile + 3])


def _load_column(asm: Function, channels: int, rows: list[Register], column: int) -> tuple[Register, Register]:
    upper, lower = (
        asm.load(f"{row.role}_bytes", stepping(row, column * channels, 4, misaligned_share(channels))) for row in rows
    )
    return upper, lower


def _combine_rows(asm: Function, upper: Register, lower: Register, sign: Register) -> Halves:
    asm("eor", lower, lower, sign, "asr #31")
    asm("sxtab16", even := asm.take("even"), sign, upper)
    asm("sxtab16", odd := asm.reuse(upper, "odd"), sign, upper, "ror #8")
    asm("sxtab16", even, even, lower)
    asm("sxtab16", odd, odd, lower, "ror #8")
    asm.release(lower)
    return [odd, even]
