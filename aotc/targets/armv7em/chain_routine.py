"""The micro-kernel of a convolution in which three `smlad` serve four pixels.

A *link* is the halfword `x + 128 + 256 * y` of two neighbouring pixels' inputs. Four pixels are a chain of three links,
and a filter's products with them add up, but for a constant, to

    u0 = s0 + 256 * s1      u1 = s1 + 256 * s2      u2 = s2 + 256 * s3

Then `u0 - 256 * u1 + 65536 * u2` is `s0` modulo 2**24, and each sum gives the next. So sums of 24 bits come apart
exactly, however the words wrap. A fifth pixel takes one more link. Where windows overlap along the row, one link
serves several taps.

Two filters share the halfwords `a + 128 + 256 * b` of a word of weights. That is multiplied as it is, and once more
with `b` extended. What is left of the first total without the second is `a`'s, and 128 times the sum of the links.
Weights with a zero point lose an offset to become bytes, which comes back times that same sum.
"""

from dataclasses import dataclass
from functools import cache, partial

from aotc.asm import Address, Function, Register, Routine, at, post_increment
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.instruction_set import WORD
from aotc.kernels.code import Struct, load_fields
from aotc.kernels.gemm.pixel_list import ENTRY_BYTES, OUT, PATCH, PixelList
from aotc.kernels.windows import Runs
from aotc.targets.armv7em.loads import load_words
from aotc.targets.armv7em.requantize import Form
from aotc.targets.armv7em.straight import Straight, Value

FILTERS = 2
SCALE_BITS = 8  # by which the sums come out shifted
_TOTALS = ("r8", "r9", "r10", "r11", "r12", "lr", "r7", "r6")  # high ones first, so that loads can be narrow
_REGISTERS = 12  # for the totals and the operands
_CONSTANT_BYTES = 2 * WORD  # of a filter's epilogue


@dataclass(frozen=True, kw_only=True, eq=False)
class Header(Struct):
    """In bytes. A list of pixels needs none of those that have a default."""

    pairs_bytes: int  # of the constants that follow
    links_bytes: int
    linking_turns: int  # for each column
    links_offset: int = 0  # from the first window of a run
    column_bytes: int = 0
    pixel_step: int = 0
    out_step: int = 0


@dataclass(frozen=True)
class Block:
    """Two values from each column of the windows: a word of links for each column, and of weights for each tap."""

    pixels: int
    taps: int = 1  # the columns of a window
    stride: int = 1  # in columns

    @property
    def links(self) -> int:
        return self.pixels - 1

    @property
    def operands(self) -> int:
        """The registers that are left for them."""
        return _REGISTERS - FILTERS * self.links

    @property
    def columns(self) -> int:
        """Of links."""
        return (self.links - 1) * self.stride + self.taps

    @property
    def tap_order(self) -> list[int]:
        """Those that share links follow each other."""
        return sorted(range(self.taps), key=lambda tap: tap % self.stride)

    @property
    def code_bytes(self) -> int:
        return self.taps * (4 * FILTERS * self.links + 6) + 2 * self.columns


@dataclass(frozen=True)
class Chain:
    """After a `Header`, each pair of filters has: starting totals, any offsets, blocks, then multipliers and controls.

    The workspace has the blocks of links, and then one of the running sums of their columns.
    """

    block: Block
    is_listed: bool  # whether the pixels come from a `PixelList`, and not in a run
    epilogue: Form
    linked: int  # words of a column, in a turn of the loop that makes links
    ahead: int  # blocks before the loop over them
    round: int  # blocks in each round of that loop, if there is one
    misaligned: float  # the share of the words of input that are
    has_offsets: bool


@cache
def chain(shape: Chain) -> Routine:
    return _Writer(shape).write()


class _Writer:
    def __init__(self, shape: Chain) -> None:
        self.shape, self.block = shape, shape.block
        name = f"aotc_chain_{shape.block.pixels}x{shape.block.taps}_{shape.epilogue}"
        parameters = (PixelList if shape.is_listed else Runs).PARAMETERS
        self.asm = asm = Function(ARMV7EM, name, parameters, "Multiplies chains of pixels by all filters.")
        self.outs = [asm.slot(f"out{pixel}") for pixel in range(self.block.pixels)]
        self.surpluses = [asm.slot(f"surplus{link}") for link in range(self.block.links)]

    def write(self) -> Routine:
        asm = self.asm
        self._prepare()
        with asm.loop("pixels") as next_tile:
            self._link()
            self._sum_windows()
            (self._listed_outputs if self.shape.is_listed else self._outputs_of_run)()
            self._pairs()
            self._advance()
            asm("bne" if self.shape.is_listed else "bgt", next_tile)
        return asm.finish()

    def _prepare(self) -> None:
        asm = self.asm
        header, source, *others = asm.arguments
        with asm.scope():
            pairs_end, links_end = load_fields(asm, header, Header, "pairs_bytes", "links_bytes")
            if self.shape.is_listed:
                links = others.pop()
            else:
                (links,) = load_fields(asm, header, Header, "links_offset")
                asm("add", links, source)
            asm("add", links_end, links)
            asm("add", pairs_end, header)
            asm("adds", pairs_end, Header.nbytes())
            names = "header", "source", "links", "links_end", "pairs_end"
            for register, name in zip((header, source, links, links_end, pairs_end), names, strict=True):
                asm.store(register, asm.slot(name))
            asm.save(*others)
        asm.release(*asm.arguments)

    def _link(self) -> None:
        """Column by column."""
        asm, shape = self.asm, self.shape
        with asm.scope():
            low, high, to = asm.take("low"), asm.take("high"), asm.take("to")
            source, column = asm.fetch("source"), asm.fetch("links", "column")
            mask, total = asm.take("high_bytes"), asm.take("surplus")
            factor = asm.constant("factor", 0x0001_0001 if shape.has_offsets else 0xFF80_FF80)
            asm("mov", mask, "#0xff00ff00")
            asm("mov", total, 0)
            with asm.repeated_in_frame("columns", self.block.columns):
                turns = self._find_column(source, low, high)
                asm("mov", to, column)
                with asm.counted(turns, "linking_turns"):
                    self._link_words(shape.linked, low, high, to, mask, factor, total)
                asm("str", total, at(to))
                asm("add", column, WORD)

    def _find_column(self, source: Register, low: Register, high: Register) -> Register:
        """Points to it in both pixels, and moves on. Returns the turns that it takes."""
        asm = self.asm
        turns = asm.fetch("header", "turns")
        with asm.scope():
            if self.shape.is_listed:
                asm("ldr", high, at(source, ENTRY_BYTES + PATCH))
                asm("ldr", low, post_increment(source, ENTRY_BYTES))
            else:
                column_bytes, pixel_step = load_fields(asm, turns, Header, "column_bytes", "pixel_step")
                asm("mov", low, source)
                asm("add", high, source, pixel_step)
                asm("add", source, column_bytes)
        asm("ldr", turns, at(turns, Header.offset_of("linking_turns")))
        return turns

    def _link_words(self, words: int, *registers: Register) -> None:
        """The even bytes of a word go to one block, and the odd ones to the next."""
        asm, (low, high, to, mask, factor, total) = self.asm, registers
        with asm.scope():
            lows, highs, even = asm.take_many("low", words), asm.take_many("high", words), asm.take("even")
            for pointer, values in ((low, lows), (high, highs)):
                for value in values:
                    asm.stream("ldr", value, pointer, misaligned=self.shape.misaligned)
            for value, odd in zip(lows, highs, strict=True):
                asm("eor", value, value, "#0x80808080")
                asm("and", even, mask, odd, "lsl #8")
                asm("and", odd, mask, odd)
                asm("uxtab16", even, even, value)
                asm("uxtab16", odd, odd, value, "ror #8")
                for links in (even, odd):
                    asm("smlad", total, links, factor, total)
                    asm.stream("str", links, to)
                    asm.skip(to, WORD * (self.block.columns - 1))

    def _sum_windows(self) -> None:
        """From the running sums of the columns, that of each link's window: times -128, unless there are offsets."""
        asm, block = self.asm, self.block
        with asm.scope():
            sums = asm.fetch("links_end", "sums")
            starts = [link * block.stride - 1 for link in range(self.block.links)]
            befores = [asm.load("before", at(sums, WORD * start)) for start in starts[1:]]
            totals = [asm.load("surplus", at(sums, WORD * (start + block.taps))) for start in starts]
            for total, before in zip(totals[1:], befores, strict=True):
                asm("subs", total, total, before)
            for total, slot in zip(totals, self.surpluses, strict=True):
                asm.store(total, slot)

    def _listed_outputs(self) -> None:
        asm = self.asm
        with asm.scope():
            entries = asm.fetch("source", "entries")
            outs = [asm.load("out", at(entries, pixel * ENTRY_BYTES + OUT)) for pixel in range(self.block.pixels)]
            for out, slot in zip(outs, self.outs, strict=True):
                asm.store(out, slot)

    def _outputs_of_run(self) -> None:
        """A pixel beyond the run writes where the last one does, and before it."""
        asm = self.asm
        with asm.scope():
            out, left = asm.fetch("out"), asm.fetch("pixels")
            (step,) = load_fields(asm, asm.fetch("header"), Header, "out_step")
            for pixel, slot in enumerate(self.outs):
                asm.store(out, slot)
                asm("cmp", left, pixel + 1)
                with asm.skipped_if("ble", taken=0):
                    asm("add", out, step)
            asm.save(out)

    def _pairs(self) -> None:
        asm, shape = self.asm, self.shape
        with asm.scope():
            weights = asm.fetch("header", "weights")
            asm("adds", weights, Header.nbytes())
            with asm.loop("pairs") as next_pair:
                links = asm.fetch("links")
                merged, upper = (asm.take_many(role, self.block.links, among=_TOTALS) for role in ("merged", "upper"))
                self._start(weights, merged, upper)
                start_bytes = WORD * FILTERS * (1 + shape.has_offsets)
                passed = start_bytes + WORD * shape.ahead * self.block.taps
                self._products(shape.ahead, weights, start_bytes, links, merged, upper).write(self.block.operands)
                if shape.round:
                    self._pass(weights, passed, links, shape.ahead)
                    self._rounds(weights, links, merged, upper)
                asm.release(links)
                self._finish(weights, 0 if shape.round else passed, merged, upper)
                asm("bne", next_pair)

    def _start(self, weights: Register, merged: list[Register], upper: list[Register]) -> None:
        asm = self.asm
        with asm.scope():
            for total, slot in zip(merged, self.surpluses, strict=True):
                asm("ldr", total, slot)
            if self.shape.has_offsets:
                starts, offsets = asm.take_many("start", FILTERS), asm.take_many("offset", FILTERS)
                load_words(asm, starts + offsets, weights)
                for total, part in zip(merged, upper, strict=True):
                    asm("mla", part, total, offsets[1], starts[1])
                    asm("mla", total, total, offsets[0], starts[0])
                return
            load_words(asm, [start := asm.take("start"), upper[0]], weights)
            for total in merged:
                asm("add", total, start)
            for total in upper[1:]:
                asm("mov", total, upper[0])

    def _rounds(self, weights: Register, links: Register, merged: list[Register], upper: list[Register]) -> None:
        asm, blocks = self.asm, self.shape.round

        def compare(end: Register) -> None:
            self._pass(weights, WORD * blocks * self.block.taps, links, blocks)
            asm("cmp", links, end)

        with asm.loop("rounds") as next_round:
            code = self._products(blocks, weights, 0, links, merged, upper)
            code.use(compare, Value("end", ("ldr", asm.slot("links_end"))))
            code.write(self.block.operands)
            asm("bne", next_round)

    def _pass(self, weights: Register, weight_bytes: int, links: Register, blocks: int) -> None:
        for pointer, nbytes in ((weights, weight_bytes), (links, WORD * blocks * self.block.columns)):
            if nbytes in range(1, 256):
                self.asm("adds", pointer, nbytes)
            else:
                self.asm.advance(pointer, nbytes)

    def _products(
        self,
        blocks: int,
        weights: Register,
        offset: int,
        links: Register,
        merged: list[Register],
        upper: list[Register],
    ) -> Straight:
        code, block = Straight(self.asm), self.block

        def add(total: Register, pair: Value, link: Value) -> None:
            code.use(lambda *operands: self.asm("smlad", total, *operands, total), link, pair)

        for index in range(blocks):
            places = range(index * block.columns, (index + 1) * block.columns)
            columns = [Value("links", ("ldr", at(links, WORD * place))) for place in places]
            for place, tap in enumerate(block.tap_order, index * block.taps):
                pair = Value("weights", ("ldr", at(weights, offset + WORD * place)))
                met = columns[tap :: block.stride][: block.links]
                early = block.links if block.links < block.operands else 0  # if so, the pair is extended in place
                for total, link in zip(merged[:early], met, strict=False):
                    add(total, pair, link)
                extended = code.compute("upper_weights", "sxtb16", pair, "ror #8")
                for position, link in enumerate(met):
                    if position >= early:
                        add(merged[position], pair, link)
                    add(upper[position], extended, link)
        return code

    def _finish(self, weights: Register, offset: int, merged: list[Register], upper: list[Register]) -> None:
        """Leaves the flags to say whether this pair is the last."""
        asm = self.asm
        for total, part in zip(merged, upper, strict=True):
            asm("sub", total, total, part, "lsl #8")
        sums = [self._unchain(totals) for totals in (merged, upper)]
        for filter, totals in enumerate(sums):
            with asm.scope():
                multiplier, control = asm.take("multiplier"), asm.take("control")
                load_words(asm, [multiplier, control], weights, offset + filter * _CONSTANT_BYTES)
                if filter:
                    end = asm.fetch("pairs_end")
                    asm.advance(weights, offset + FILTERS * _CONSTANT_BYTES)
                    asm("cmp", weights, end)
                for total in totals:
                    self.shape.epilogue.requantize(asm, total, multiplier, control, SCALE_BITS)
        code = Straight(asm)
        for slot, results in reversed(list(zip(self.outs, zip(*sums, strict=True), strict=True))):
            code.use(partial(self._store, slot, results), Value("out", ("ldr", slot)))
        code.write(_REGISTERS + 1 - FILTERS * self.block.pixels)

    def _store(self, slot: Address, results: tuple[Register, ...], out: Register) -> None:
        for result in results:
            self.asm("strb", result, post_increment(out, 1))
        self.asm.store(out, slot)

    def _unchain(self, totals: list[Register]) -> list[Register]:
        """The pixels' sums, shifted left by `SCALE_BITS`."""
        asm, first = self.asm, self.asm.take("sum")
        asm("sub", first, totals[1], totals[2], "lsl #8")
        asm("sub", first, totals[0], first, "lsl #8")
        asm("lsl", first, first, SCALE_BITS)
        for before, total in zip([first, *totals], totals, strict=False):
            asm("sub", total, total, before, "asr #8")
        return [first, *totals]

    def _advance(self) -> None:
        """Leaves the flags to say whether any pixels are left."""
        asm = self.asm
        with asm.scope():
            source = asm.fetch("source")
            if self.shape.is_listed:
                end = asm.fetch("pixels_end")
                asm("adds", source, self.block.pixels * ENTRY_BYTES)
                asm("cmp", source, end)
            else:
                header, left = asm.fetch("header"), asm.fetch("pixels")
                (step,) = load_fields(asm, header, Header, "pixel_step")
                asm("mla", source, step, asm.constant("pixels", self.block.pixels), source)
                asm("subs", left, self.block.pixels)
                asm.save(left)
            asm.save(source)
