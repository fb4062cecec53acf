"""The transforms of Winograd's method: from a block's four rows to its records, and from their sums to totals."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product

import numpy as np

from aotc.asm import Function, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.ir import Array
from aotc.kernels.gemm.winograd_blocks import ABREAST, FOUR, TRANSFORM_PARAMETERS, TWO, Records
from aotc.targets.armv7em.loads import load_words, misaligned_share, stepping
from aotc.targets.armv7em.straight import Straight, Value

# Every column starts from a base, whose sign bit says whether the lower row is subtracted: as its complement, and a 1
# in each half of the base. The rest of the base cancels in the places.
# Under `FOUR`, -3 times a base has a lower half of 0x8000. That of `d - 4 d'` is then too far from 0 to borrow from
# the upper half, so it takes one instruction.
_ADDING = {TWO: 0, FOUR: 0x2AAA8000}
_SUBTRACTING = {TWO: 0x80018001, FOUR: 0xAAAB8001}
_WORD_BYTES = 8 * ABREAST  # of a record, for a word of channels

Halves = list[Value]  # the odd channels of a word, and the even
Stored = Callable[[int, int, bool], Value]  # the sum at a row and a column of places, told if it is not read again
Totals = dict[tuple[int, int], Value]  # by row and column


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
    return _Writer(layout).write()


class _Writer:
    def __init__(self, layout: Records) -> None:
        self.layout, self.words = layout, -(-layout.channels // 4)
        name = f"aotc_winograd_transform_{layout.channels}_by_{layout.across.outputs}"
        self.asm = asm = Function(ARMV7EM, name, TRANSFORM_PARAMETERS, "Transforms the four rows of a block.")
        rows, self.records = asm.arguments
        self.rows = [asm.take("upper"), asm.take("lower")]
        load_words(asm, self.rows, rows, 4)
        asm("add", last := asm.take("last"), rows, 12)
        asm.spill(rows, last)
        self.base, self.straight = asm.constant("base", _ADDING[layout.across]), Straight(asm)

    def write(self) -> Routine:
        """The sum of the middle two rows in the list, and then the difference of each row and the next."""
        asm, layout, (upper, lower), done = self.asm, self.layout, self.rows, self.asm.label()
        with asm.loop(TWO.places) as next_row:
            self._row()
            asm("cmp", rows := asm.fetch("rows"), asm.fetch("last"))
            asm("beq", done, taken=1 / TWO.places)
            asm("ldr", lower, at(rows, 4))
            asm("ldr", upper, post_increment(rows, 4))
            asm.save(rows)
            asm.set(self.base, _SUBTRACTING[layout.across])
            asm.advance(self.records, layout.position(1, 0) * layout.pitch - self.words * _WORD_BYTES)
            asm("b", next_row)
        asm.place(done)
        return asm.finish()

    def _row(self) -> None:
        """The tiles go backwards, for `stepping`. Those of `FOUR` leave no register to count in."""
        asm, counts_in_frame = self.asm, self.layout.across == FOUR
        left = asm.constant("words", self.words)
        asm.spill(*[left] * counts_in_frame)
        with asm.loop(self.words) as next_word:
            (self._tiles_of_four if counts_in_frame else self._tiles_of_two)()
            self.straight.write(9 + counts_in_frame)
            left = asm.fetch("words") if counts_in_frame else left
            if self.layout.channels % 4:
                asm("cmp", left, 2)
                asm("itt", "eq", note="the last word overlaps")
                for row in self.rows:
                    asm("subeq", row, -self.layout.channels % 4)
            asm("subs", left, 1)
            asm.save(*[left] * counts_in_frame)
            asm("bne", next_word)

    def _tiles_of_two(self) -> None:
        column = cache(self._column)
        for tile in reversed(range(ABREAST)):
            d3, d2, d1, d0 = (column(2 * tile + index) for index in (3, 2, 1, 0))
            places = ("sadd16", d1, d2), ("ssub16", d3, d1), ("ssub16", d1, d2), ("ssub16", d2, d0)
            for place, (mnemonic, left, right) in reversed(list(enumerate(places))):
                for half in (1, 0):
                    self._put(tile, place, half, mnemonic, left[half], right[half])

    def _tiles_of_four(self) -> None:
        """The odd columns come first, and then the even, so that few are held at once."""
        compute = partial(self.straight.compute, "value")

        def less_four_times(later: Value, earlier: Value) -> Value:
            return compute("sub", later, earlier, "lsl #2")

        for tile in reversed(range(ABREAST)):
            d5, d3, d1 = (self._column(4 * tile + index) for index in (5, 3, 1))
            a1, odd, a2 = Halves(), Halves(), Halves()
            for half in range(2):
                a3, difference = less_four_times(d5[half], d3[half]), compute("ssub16", d3[half], d1[half])
                a1.append(less_four_times(d3[half], d1[half]))
                odd.append(compute("sadd16", difference, difference))
                self._put(tile, 5, half, "ssub16", a3, a1[half])
            d4, d2 = (self._column(4 * tile + index) for index in (4, 2))
            for half in range(2):
                even = compute("ssub16", d4[half], d2[half])
                a2.append(less_four_times(d4[half], d2[half]))
                self._put(tile, 3, half, "ssub16", even, odd[half])
                self._put(tile, 2, half, "sadd16", even, odd[half])
            d0 = self._column(4 * tile)
            for half in (1, 0):
                self._put(tile, 4, half, "ssub16", a2[half], less_four_times(d2[half], d0[half]))
                self._put(tile, 1, half, "ssub16", a2[half], a1[half])
                self._put(tile, 0, half, "sadd16", a2[half], a1[half])

    def _column(self, index: int) -> Halves:
        compute, channels = self.straight.compute, self.layout.channels
        upper, lower = (
            Value(f"{row.role}_bytes", ("ldr", stepping(row, index * channels, 4, misaligned_share(channels))))
            for row in self.rows
        )
        even = compute("even", "sxtab16", self.base, upper)
        odd = compute("odd", "sxtab16", self.base, upper, "ror #8")
        lower = compute("lower_bytes", "eor", lower, self.base, "asr #31")
        return [compute("odd", "sxtab16", odd, lower, "ror #8"), compute("even", "sxtab16", even, lower)]

    def _put(self, tile: int, place: int, half: int, mnemonic: str, left: Value, right: Value) -> None:
        offset = self.layout.position(0, place) * self.layout.pitch + 4 * (ABREAST * half + tile)
        address, value = (
            stepping(self.records, offset, _WORD_BYTES),
            self.straight.compute("value", mnemonic, left, right),
        )
        self.straight.use(lambda register: self.asm("str", register, address), value)


class OutputTransform:
    def __init__(self, straight: Straight, layout: Records) -> None:
        self.layout = layout
        self.add, self.sub = (partial(straight.compute, "total", mnemonic) for mnemonic in ("add", "sub"))

    def batches(self, stored: Stored) -> Iterator[Totals]:
        """Of one tile and filter. The first place is read last, and the first total comes last.

        An upper total follows the lower, so that a band with no lower row can give the same pointer for both.
        """
        if self.layout.across == FOUR:
            return (self._row_of_four(stored, row) for row in (1, 0))
        return (self._columns_of_two(stored, each) for each in ([[1], [0]] if self.layout.is_chained else [[1, 0]]))

    def _two(self, places: list[Value], outputs: list[int]) -> list[Value]:
        m0, m1, m2, m3 = places
        if self.layout.is_chained:
            return [self.add(m2, m1) if output else self.sub(m0, m3) for output in outputs]
        parts = {output: self.add(m2, m1) if output else self.add(m3, m2) for output in outputs}
        return [self.add(part, m0) if output else self.sub(m0, part) for output, part in parts.items()]

    def _columns_of_two(self, stored: Stored, columns: list[int]) -> Totals:
        def along(row: int) -> list[Value]:
            return self._two([stored(row, column, True) for column in range(TWO.places)], columns)

        m3, m2 = along(3), along(2)
        upper = list(map(self.add, m3, m2))
        lower = list(map(self.add, m2, along(1)))
        m0 = along(0)
        rows = list(map(self.sub, m0, upper)), list(map(self.add, lower, m0))
        return {(row, column): rows[row][index] for (index, column), row in product(enumerate(columns), (1, 0))}

    def _row_of_four(self, stored: Stored, row: int) -> Totals:
        add, sub = self.add, self.sub

        def down(column: int) -> Value:
            return self._two([stored(each, column, not row) for each in range(TWO.places)], [row])[0]

        def sum_and_difference(column: int) -> tuple[Value, Value]:
            second = down(column + 1)
            total = add(down(column), second)
            return total, sub(total, second, "lsl #1")

        even, odd = sum_and_difference(2)
        first, last = add(down(4), even), add(down(5), odd, "lsl #3")
        plain_even, plain_odd = sum_and_difference(0)
        totals = (
            add(last, plain_odd),
            add(plain_even, even, "lsl #2"),
            add(plain_odd, odd, "lsl #1"),
            add(first, plain_even),
        )
        return {(row, column): total for column, total in zip((3, 2, 1, 0), totals, strict=True)}
