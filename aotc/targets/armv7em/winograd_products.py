"""The products of Winograd's method, and its output transform: from a block's records to its outputs."""

from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Address, Function, Label, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.asm.operands import pre_increment
from aotc.kernels.gemm.winograd_blocks import ABREAST, FOUR, Records, WinogradBlocks
from aotc.targets.armv7em.gemm_products import FILTERS, Block, Packing
from aotc.targets.armv7em.loads import stepping
from aotc.targets.armv7em.requantize import Form
from aotc.targets.armv7em.straight import Straight, Value
from aotc.targets.armv7em.winograd_transforms import OutputTransform, pairs_of

BLOCK = Block(ABREAST, Packing.HALFWORDS)
_ROUND_BLOCKS = 8  # whose weights narrow loads reach
_MOST_UNROLLED = 16  # blocks
_FILTER_BYTES = 12  # its bias, multiplier and control
_REGISTERS = 14
_THIRD = pow(3, -1, 2**32)  # a product by it divides a multiple of 3, even one that has wrapped
MOST_POINTERS = 4  # to reach all the records, that leave the output transform its registers


def scale_bits(records: Records) -> int:
    """By which the sums come shifted, once they have lost any factor of 3."""
    return (records.scale & -records.scale).bit_length() - 1


@dataclass(frozen=True)
class Multiply:
    """The constants are, for each four filters: biases, blocks by position, then each one's multiplier and control.

    Filters that only fill up the last four have no multiplier or control.
    """

    records: Records
    filters: int
    epilogue: Form

    @property
    def blocks(self) -> int:
        return pairs_of(self.records.channels)

    @property
    def chain(self) -> int:
        """The positions in a round of the loop."""
        return 1 + self.records.is_chained

    @property
    def rounds(self) -> int:
        """Of an inner loop, which takes all but the first few blocks of a long position."""
        return (self.blocks - 1) // _ROUND_BLOCKS if self.blocks > _MOST_UNROLLED else 0

    @property
    def reached(self) -> int:
        """The records that offsets reach from one pointer."""
        return REACH // self.records.pitch

    @property
    def tiles(self) -> int:
        return -(-self.filters // FILTERS)

    @property
    def weight_bytes(self) -> int:
        return self.tiles * self.records.positions * self.blocks * BLOCK.weight_bytes


@cache
def multiply(shape: Multiply) -> Routine:
    return _Writer(shape).write()


class _Cursor:
    """Words in order, through a pointer that stands on the word before them and is moved by an access."""

    def __init__(self, pointer: Register) -> None:
        self.pointer, self.offset = pointer, 0

    def next(self, moves: bool = False) -> Address:
        offset = self.offset + 4
        self.offset = 0 if moves else offset
        return (pre_increment if moves else at)(self.pointer, offset)


class _Writer:
    def __init__(self, shape: Multiply) -> None:
        self.shape, self.pitch, self.sums_bytes = shape, shape.records.pitch, shape.records.sums_bytes
        self.positions, self.across = shape.records.positions, shape.records.across
        name = f"aotc_winograd_{shape.records.channels}_to_{shape.filters}_by_{self.across.outputs}_{shape.epilogue}"
        self.asm = asm = Function(ARMV7EM, name, WinogradBlocks.PARAMETERS, "From a block's records to its outputs.")
        self.weights, self.record, *outs = asm.arguments
        asm.spill(*outs)
        self.outs = [asm.slot(each.role) for each in outs]
        self.taps, self.values = _Cursor(self.weights), _Cursor(self.record)

    def write(self) -> Routine:
        asm, shape, done = self.asm, self.shape, self.asm.label()
        if self.across == FOUR:
            asm.spill(asm.constant("third", _THIRD))
        self._mark("sums_end", self.record, self.pitch)
        for pointer in (self.weights, self.record):
            asm("subs", pointer, 4)
        padding = -shape.filters % FILTERS
        self._mark("weights_end", self.weights, shape.weight_bytes + _FILTER_BYTES * shape.filters + 4 * padding)
        self._mark("last_record", self.record, (self.positions - shape.chain * (not shape.rounds)) * self.pitch)
        with asm.until(self.weights, asm.slot("weights_end"), shape.tiles):
            with asm.scope():
                self._positions(BLOCK.take_sums(asm))
            asm.advance(self.record, 4 - self.sums_bytes - (self.positions - 1) * self.pitch)
            self._filters(done)
            asm.advance(self.record, -4 - self.pitch)
        asm.place(done)
        return asm.finish()

    def _mark(self, slot: str, pointer: Register, distance: int) -> None:
        with self.asm.scope():
            self.asm.add_constant(end := self.asm.take(slot), pointer, distance)
            self.asm.save(end)

    def _positions(self, sums: list[list[Register]]) -> None:
        """The first is the one that reaches all the outputs, so it starts from the biases and joins the loop late."""
        asm, shape, started = self.asm, self.shape, self.asm.label()
        trips = self.positions // shape.chain
        self._first_block(sums, has_biases=True)
        asm("b", started)
        with asm.loop(trips) as next_position:
            with asm.running(1 - 1 / trips):
                self._first_block(sums, has_biases=False)
            asm.place(started)
            self._rest_of_chain(sums)
            if shape.rounds:
                asm.branch_unless_at(self.record, asm.slot("last_record"), next_position)
            else:
                asm("bne", next_position)

    def _first_block(self, sums: list[list[Register]], has_biases: bool) -> None:
        """The sums' registers are still free, so all its loads are one run, with that for the loop's test."""
        asm, (firsts, lasts) = self.asm, zip(*sums, strict=True)
        self.taps.offset = self.values.offset = 0
        with asm.scope():
            if self.shape.rounds:
                self._mark("round_end", self.record, self.shape.blocks * BLOCK.patch_bytes)
            values = [asm.load("values", self.values.next(), BLOCK.spare) for _ in range(ABREAST)]
            if has_biases:
                # Two filters' taps borrow the registers of sums that are made later.
                taps = [*firsts[2:], *asm.take_many("taps", 2, among=BLOCK.spare)]
                for register in (*lasts, *taps):
                    asm("ldr", register, self.taps.next())
                asm("adds", self.weights, 4 * FILTERS, note="which clears the flag for the last position")
            else:
                taps = list(lasts)
                for register in taps:
                    asm("ldr", register, self.taps.next())
                if not self.shape.rounds:
                    asm("cmp", self.record, asm.fetch("last_record"))
            for totals, word in zip(sums, taps, strict=True):
                for total, pair in zip(totals, values, strict=True):
                    asm(*(("smlad", total, pair, word, totals[-1]) if has_biases else ("smuad", total, pair, word)))

    def _rest_of_chain(self, sums: list[list[Register]]) -> None:
        asm, shape = self.asm, self.shape
        ahead = shape.blocks - shape.rounds * _ROUND_BLOCKS
        for link in range(shape.chain):
            for count in range(2 - link, ahead + 1):
                is_last = count == ahead
                self._block(sums, is_last or count == _ROUND_BLOCKS, moves_record=is_last and bool(shape.rounds))
            if shape.rounds:
                for cursor in (self.taps, self.values):
                    asm.advance(cursor.pointer, cursor.offset)
                    cursor.offset = 0
                with asm.until(self.record, asm.slot("round_end"), shape.rounds):
                    for count in range(1, _ROUND_BLOCKS + 1):
                        self._block(sums, count == _ROUND_BLOCKS, moves_record=count == _ROUND_BLOCKS)
            self.values.offset += self.pitch - self.sums_bytes - shape.blocks * BLOCK.patch_bytes
            for total in (total for totals in sums for total in totals):
                asm("str", total, self.values.next(moves=total == sums[-1][-1]))

    def _block(self, sums: list[list[Register]], moves_weights: bool, moves_record: bool) -> None:
        """A load that moves its pointer ends its run, since no other load overlaps it."""
        asm = self.asm
        with asm.scope():
            values, taps = (asm.take_many(role, 2, among=BLOCK.spare) for role in ("values", "taps"))
            for first in range(0, FILTERS, len(taps)):
                for word in taps:
                    asm("ldr", word, self.taps.next(moves=moves_weights and first > 0 and word == taps[-1]))
                for pair in values * (not first):
                    asm("ldr", pair, self.values.next(moves=moves_record and pair == values[-1]))
                for totals, word in zip(sums[first:], taps, strict=False):
                    for total, pair in zip(totals, values, strict=True):
                        asm("smlad", total, pair, word, total)

    def _filters(self, done: Label) -> None:
        """The record's pointer goes along the sums of the first position."""
        asm, shape = self.asm, self.shape
        with asm.scope():
            outs = [asm.load(f"out{row}", slot) for row, slot in enumerate(self.outs)]
            with asm.until(self.record, asm.slot("sums_end"), shape.filters / shape.tiles):
                with asm.scope():
                    self._filter(outs)
                if shape.filters % FILTERS:
                    with asm.scope():
                        asm("cmp", self.weights, asm.fetch("weights_end"))
                    asm("beq", done)
            for out, slot in zip(outs, self.outs, strict=True):
                asm("str", out, slot)

    def _filter(self, outs: list[Register]) -> None:
        """The outputs go backwards, for `stepping`."""
        asm, shape, straight, pointers = self.asm, self.shape, Straight(self.asm), [self.record]
        for first in range(shape.reached, self.positions, shape.reached):
            pointers.append(asm.take("far_record"))
            asm.add_constant(pointers[-1], self.record, first * self.pitch)

        def stored(tile: int, row: int, column: int, is_last_read: bool) -> Value:
            index, place = divmod(shape.records.position(row, column), shape.reached)
            step = 4 * ABREAST * (is_last_read and not index)
            return Value("sum", ("ldr", stepping(pointers[index], place * self.pitch + 4 * tile, step)))

        def constants(is_last: bool) -> list[Value]:
            self.taps.offset = 0
            places = {"multiplier": self.taps.next(), "control": self.taps.next(moves=is_last)}
            places |= {"third": asm.slot("third")} if self.across == FOUR else {}
            return [Value(role, ("ldr", place)) for role, place in places.items()]

        held = constants(is_last=True) if len(pointers) <= 2 - (self.across == FOUR) else None
        transform = OutputTransform(straight, shape.records)
        for tile in reversed(range(ABREAST)):
            for totals in transform.batches(partial(stored, tile)):
                own = held or constants(is_last=not tile and (0, 0) in totals)
                for (row, column), total in totals.items():
                    place = stepping(outs[row], (self.across.outputs * tile + column) * shape.filters, 1)
                    straight.use(partial(self._store, place), total, *own)
        straight.write(_REGISTERS - 1 - len(pointers) - len(outs))

    def _store(
        self, place: Address, total: Register, multiplier: Register, control: Register, *thirds: Register
    ) -> None:
        for third in thirds:
            self.asm("mul", total, total, third)
        self.shape.epilogue.requantize(self.asm, total, multiplier, control, scale_bits(self.shape.records))
        self.asm("strb", total, place)
