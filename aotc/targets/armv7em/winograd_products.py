"""The products of Winograd's F(2x2, 3x3), and its output transform: from a block's records to its outputs."""

from dataclasses import dataclass
from functools import cache, partial
from itertools import product

from aotc.asm import Address, Function, Label, Register, Routine, at
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.asm.operands import pre_increment
from aotc.kernels.gemm.winograd import ABREAST, POSITIONS, SCALE_BITS, Records, WinogradBlocks
from aotc.targets.armv7em.gemm_products import FILTERS, Block, Packing
from aotc.targets.armv7em.loads import stepping
from aotc.targets.armv7em.requantize import Form
from aotc.targets.armv7em.straight import Straight, Value
from aotc.targets.armv7em.winograd_transforms import pairs_of

BLOCK = Block(ABREAST, Packing.HALFWORDS)
_ROUND_BLOCKS = 8  # whose weights narrow loads reach
_MOST_UNROLLED = 16  # blocks
_FILTER_BYTES = 12  # its bias, multiplier and control
_REGISTERS = 14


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
        """The positions in a round of the loop. A second one adds to the sums of the first, which is half of what the
        output transform does to a row."""
        return 2 if 2 * self.blocks <= _MOST_UNROLLED else 1

    @property
    def rounds(self) -> int:
        """Of an inner loop, which takes all but the first few blocks of a long position."""
        return (self.blocks - 1) // _ROUND_BLOCKS if self.blocks > _MOST_UNROLLED else 0

    @property
    def tiles(self) -> int:
        return -(-self.filters // FILTERS)

    @property
    def weight_bytes(self) -> int:
        return self.tiles * POSITIONS * self.blocks * BLOCK.weight_bytes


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
        name = f"aotc_winograd_{shape.records.channels}_to_{shape.filters}_{shape.epilogue}"
        self.asm = asm = Function(ARMV7EM, name, WinogradBlocks.PARAMETERS, "From a block's records to its outputs.")
        self.weights, self.record, *outs = asm.arguments
        asm.spill(*outs)
        self.outs = [asm.slot(each.role) for each in outs]
        self.taps, self.values = _Cursor(self.weights), _Cursor(self.record)

    def write(self) -> Routine:
        asm, shape, done = self.asm, self.shape, self.asm.label()
        self._mark("sums_end", self.record, self.pitch)
        for pointer in (self.weights, self.record):
            asm("subs", pointer, 4)
        padding = -shape.filters % FILTERS
        self._mark("weights_end", self.weights, shape.weight_bytes + _FILTER_BYTES * shape.filters + 4 * padding)
        self._mark("last_record", self.record, (POSITIONS - shape.chain * (not shape.rounds)) * self.pitch)
        with asm.until(self.weights, asm.slot("weights_end"), shape.tiles):
            with asm.scope():
                self._positions(BLOCK.take_sums(asm))
            asm.advance(self.record, 4 - self.sums_bytes - (POSITIONS - 1) * self.pitch)
            self._filters(done)
            asm.advance(self.record, -4 - self.pitch)
        asm.place(done)
        return asm.finish()

    def _mark(self, slot: str, pointer: Register, distance: int) -> None:
        with self.asm.scope():
            self.asm.add_constant(end := self.asm.take(slot), pointer, distance)
            self.asm.save(end)

    def _positions(self, sums: list[list[Register]]) -> None:
        """The first is the one that reaches all four outputs, so it starts from the biases and joins the loop late."""
        asm, shape, started = self.asm, self.shape, self.asm.label()
        trips = POSITIONS // shape.chain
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
        asm, straight, bases = self.asm, Straight(self.asm), [self.record]
        reached = REACH // self.pitch  # records, from one pointer
        for first in range(reached, POSITIONS, reached):
            bases.append(asm.take("far_record"))
            asm.add_constant(bases[-1], self.record, first * self.pitch)

        def stored(tile: int, position: int) -> Value:
            base, place = divmod(position, reached)
            address = stepping(bases[base], place * self.pitch + 4 * tile, 4 * ABREAST * (not base))
            return Value("sum", ("ldr", address))

        def constants(is_last: bool) -> list[Value]:
            self.taps.offset = 0
            return [Value("multiplier", ("ldr", self.taps.next())), Value("control", ("ldr", self.taps.next(is_last)))]

        held = constants(is_last=True) if len(bases) <= 2 else None
        for tile in reversed(range(ABREAST)):
            sums = [[stored(tile, first + place) for place in range(4)] for first in range(0, POSITIONS, 4)]
            own = held or constants(is_last=not tile)
            for columns in ([1], [0]) if self.shape.chain == 2 else ([1, 0],):
                totals = _output_transform(straight, sums, columns, is_chained=self.shape.chain == 2)
                # The upper row goes last, so that a band with no lower row can give the same pointer for both.
                for column, row in product(columns, (1, 0)):
                    place = stepping(outs[row], (2 * tile + column) * self.shape.filters, 1)
                    straight.use(partial(self._store, place), totals[column][row], *own)
        straight.write(_REGISTERS - 1 - len(bases) - len(outs))

    def _store(self, place: Address, total: Register, multiplier: Register, control: Register) -> None:
        self.shape.epilogue.requantize(self.asm, total, multiplier, control, SCALE_BITS)
        self.asm("strb", total, place)


def _output_transform(
    straight: Straight, sums: list[list[Value]], columns: list[int], is_chained: bool
) -> dict[int, tuple[Value, Value]]:
    """The upper and the lower total of these columns. Four places `a b c d` give `a - c - d` and `a + b + c`."""
    add, sub = (partial(straight.compute, "total", mnemonic) for mnemonic in ("add", "sub"))

    def along(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
        if is_chained:
            return [add(c, b) if column else sub(a, d) for column in columns]
        left, right = add(d, c), add(c, b)
        return [add(right, a), sub(a, left)]

    d, c = along(*sums[3]), along(*sums[2])
    upper = list(map(add, d, c))
    lower = list(map(add, c, along(*sums[1])))
    a = along(*sums[0])
    return dict(zip(columns, zip(map(sub, a, upper), map(add, lower, a), strict=True), strict=True))
