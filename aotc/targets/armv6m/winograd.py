"""3x3 convolutions with a third as many multiplications as products. See `aotc.kernels.gemm.spread_winograd`.

Two filters' sums fill the high registers, and a word has a weight of each, or in a corner two. The workspace has those
six words for each position. The outputs' words replace the last four, and behind them are the places where they go.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.armv6m import ARMV6M, HIGH, far_branch, load_next, store_next, to_high
from aotc.asm.instruction_set import WORD
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.spread_winograd import (
    ABREAST,
    COLUMNS,
    CORNERS,
    GAP,
    SPREAD_BYTES,
    SUM_BITS,
    TRANSFORM_PARAMETERS,
    WORDS,
    SpreadBlocks,
    extra_flash_bytes,
)
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.winograd import OUTPUT, POSITIONS, SCALE_BITS, winograd
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined, pad_to_multiple
from aotc.ops.linear import Conv2D
from aotc.targets.armv6m.fields import pack_fields
from aotc.targets.armv6m.frames import add_slot, clear, copy_to_slots, fetch_high, header_words, repeated_far
from aotc.targets.armv6m.products import each_tile, tile_filters
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory, Form, finish, hold_record

_FILTERS = 2
_PITCH = _FILTERS * SPREAD_BYTES  # of the positions in the workspace
_OUTPUTS = ((1, 0), (1, 1), (0, 0), (0, 1))  # the row and column in each of Winograd's tiles, in their order
_STRAIGHT, _ROUND = 16, 6  # channels: the most that take no loop, and those in one


class ScalarWinograd(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: SpreadBlocks, epilogue: EpilogueFactory) -> None:
        self.winograd = job.shared(winograd)
        super().__init__(job, tile, windows)
        require(self.filters >= _FILTERS, "The filters fill a tile.")
        require(128 * np.abs(self.matrix).sum(axis=1).max() < 1 << SUM_BITS - 1, f"The products fit {SUM_BITS} bits.")
        self.epilogue, self.tiles = job.shared(epilogue), -(-self.filters // _FILTERS)
        self.workspace_bytes = (POSITIONS + len(_OUTPUTS)) * _PITCH
        self.extra_flash_bytes = extra_flash_bytes(self.layer, _FILTERS) + self.epilogue.extra_bytes
        slide, sums = windows.slide, windows.workspace_offset
        self.header = {"sums": sums, "sums_end": sums + POSITIONS * _PITCH, "pixel_bytes": slide.out_pixel_bytes}
        self.header |= {"last_tile_offset": (self.filters - _FILTERS) * slide.out_dtype.size} | self.epilogue.header

    def generate(self) -> Routine:
        return _routine(self.geometry.channels, self.epilogue.form, tuple(self.header))

    def counts(self, pixels: int) -> dict[str, float]:
        return {"tiles": self.tiles}

    def constants(self, filters: Array) -> Array:
        tiles = tile_filters(filters, _FILTERS)
        positions = self.winograd.weights.reshape(self.filters, POSITIONS, -1)[tiles].transpose(2, 0, 3, 1)
        weights = [_corner(each) if i in CORNERS else as_bytes(each, np.int16) for i, each in enumerate(positions)]
        records = as_bytes(self.epilogue.records(self.layer.folded_bias)[tiles], np.int32)
        stream = np.column_stack([each.reshape(len(tiles), -1) for each in (*weights, records)])
        return joined(header_words(self.header), stream)


def _rounds(channels: int, is_corner: bool) -> int:
    """The other channels come first. All of the code must be within the 2 KB that a branch reaches."""
    return 0 if channels <= _STRAIGHT and not is_corner else max(-((_STRAIGHT // 2 - channels) // _ROUND), 0)


def _corner(weights: Array) -> Array:
    """From `[tile, channel, filter]`. The channels before the loop fill whole words too."""
    tiles, channels, _ = weights.shape
    runs = np.split(weights >> SCALE_BITS, [channels - _rounds(channels, is_corner=True) * _ROUND], axis=1)
    fields = np.concatenate([pad_to_multiple(run, 2, axis=1) for run in runs], axis=1).reshape(tiles, -1)
    return as_bytes(pack_fields(fields, 8), np.int32)


@cache
def _transform(adds: bool) -> Routine:
    return _Transform(adds).write()


class _Transform:
    """One index, which steps from column to column, serves all six pointers. The last tile goes first, and is kept."""

    def __init__(self, adds: bool) -> None:
        summary = f"Transforms the {'sum' if adds else 'difference'} of two rows."
        self.asm = Function(ARMV6M, "aotc_winograd_inputs", TRANSFORM_PARAMETERS, summary)
        self.combine = "adds" if adds else "subs"

    def write(self) -> Routine:
        asm = self.asm
        *self.rows, self.records, channels = asm.arguments
        self.index = asm.constant("index", COLUMNS + 1)
        asm("muls", self.index, channels)
        for row in self.rows:
            with asm.scope():
                load_next(asm, row, *(pointers := [asm.take(f"{row.role}_{x}") for x in ("first", "middle", "last")]))
                asm("subs", row, pointers[1], channels)
                asm("subs", pointers[2], pointers[2], self.index)
                asm.save(*pointers[::2])
        with asm.scope():
            asm("muls", pitch := asm.constant("pitch", SPREAD_BYTES), channels)
            asm("adds", self.index, self.records, pitch)
            asm.store(self.index, asm.slot("records_end"))
            asm.save(pitch)
            asm.set(self.index, COLUMNS - 2)
            asm("muls", self.index, channels)
            asm.store(self.index, asm.slot("to_last_tile"))
        self.step, self.pitch = to_high(asm, channels), fetch_high(asm, "pitch")
        self.kept = asm.take_many("last_tile", 4, HIGH)
        clear(asm, "channel")
        with asm.loop("channels") as top:
            self._channel()
            asm("cmp", self.records, asm.fetch("records_end"))
            far_branch(asm, "ne", top)
        return asm.finish()

    def _channel(self) -> None:
        asm, last = self.asm, COLUMNS - 2
        asm.save(self.records)
        asm("ldr", self.index, asm.slot("channel"))
        add_slot(asm, self.index, "to_last_tile")
        with asm.scope():
            self._tile(last, self._column(last), self._column(last + 1), lambda j, value: asm.move(self.kept[j], value))
        with asm.scope():
            asm("adds", self.index, channel := asm.fetch("channel"), 0)
            asm("adds", channel, 1)
            asm.save(channel)
        with asm.scope():
            columns = self._column(0), self._column(1)
            for word in range(WORDS):
                columns = self._tile(2 * word, *columns, partial(self._store, word))
        asm("adds", self.records, SPREAD_BYTES)

    def _column(self, x: int) -> Register:
        asm, edge = self.asm, {0: "first", COLUMNS + 1: "last"}.get(x)
        values = [asm.fetch(f"{row.role}_{edge}", f"d{x}") if edge else asm.take(f"d{x}") for row in self.rows]
        for value, row in zip(values, self.rows, strict=True):
            asm("ldrsb", value, at(value if edge else row, self.index))
        asm(self.combine, values[0], *values)
        asm("add", self.index, self.step)
        asm.release(values[1])
        return values[0]

    def _tile(
        self, x: int, d0: Register, d1: Register, put: Callable[[int, Register], None]
    ) -> tuple[Register, Register]:
        """Trades its first two columns for the other two."""
        asm, d2 = self.asm, self._column(x + 2)
        for position, (mnemonic, a, b) in enumerate((("subs", d0, d2), ("adds", d1, d2), ("subs", d2, d1))):
            asm(mnemonic, d0, a, b)
            put(position, d0)
        asm.release(d0)
        asm("subs", d1, d1, d3 := self._column(x + 3))
        put(3, d1)
        asm.release(d1)
        return d2, d3

    def _store(self, word: int, position: int, value: Register) -> None:
        asm = self.asm
        with asm.scope():
            asm.move(shifted := asm.take("shifted"), self.kept[position])
            asm("lsls", shifted, shifted, GAP * (WORDS - word))
            asm("adds", value, value, shifted)
        asm.store(value, at(self.records, WORD * word))
        if position < 3:
            asm("add", self.records, self.pitch)
        else:
            asm.restore(self.records)


@cache
def _routine(channels: int, form: Form, slots: tuple[str, ...]) -> Routine:
    asm = Function(ARMV6M, "aotc_winograd", SpreadBlocks.PARAMETERS, f"A block, {_FILTERS} filters at a time.")
    stream, records, *outs = asm.arguments
    asm.spill(*outs)
    copy_to_slots(asm, stream, slots, [records] * 2)
    asm.spill(records)
    stream = asm.reuse(stream, "stream")
    _list_outputs(asm, form.output.size)
    with each_tile(asm, _FILTERS * form.output.size):
        _multiply(asm, channels, stream)
        _inverse_transform(asm)
        words = asm.fetch("sums_end", "words")
        asm("subs", words, len(_OUTPUTS) * _PITCH)
        words = to_high(asm, words)
        with repeated_far(asm, "filters", _FILTERS):
            _finish(asm, form, stream, words)
    return asm.finish()


def _list_outputs(asm: Function, size: int) -> None:
    """Each is the place of the last tile's, from which the slot `step` leads to those before."""
    with asm.scope():
        pixel, table = asm.fetch("pixel_bytes"), asm.fetch("sums_end", "table")
        asm("muls", to_last_tile := asm.constant("to_last_tile", COLUMNS - 2), pixel)
        for index, (row, column) in enumerate(_OUTPUTS):
            with asm.scope():
                out = asm.fetch(f"out{row}")
                for offset in (to_last_tile, *[pixel] * column):
                    asm("adds", out, out, offset)
                for each in range(_FILTERS):
                    asm.advance(out, size * each)
                    asm.store(out, at(table, index * _PITCH + each * SPREAD_BYTES))
        asm("lsls", pixel, pixel, 1)
        asm("negs", pixel, pixel)
        asm.store(pixel, asm.slot("step"))
    clear(asm, "out")


def _multiply(asm: Function, channels: int, stream: Register) -> None:
    """Between one corner and the next are two positions, then eight, and two again."""
    short, long = (_PITCH * (after - before - 1) for before, after in itertools.pairwise(CORNERS[:3]))
    with asm.scope():
        inputs, sums = asm.fetch("records", "inputs"), asm.take_many("sum", _FILTERS * WORDS, HIGH)
        asm.spill(asm.fetch("sums", "results"), asm.constant("run", short))
        position, done = partial(_multiply_position, asm, channels, stream, inputs, sums), asm.label()
        with asm.loop(len(CORNERS)) as top:
            with asm.scope():
                asm("cmp", results := position(is_corner=True), asm.fetch("sums_end"))
                with asm.skipped_if("bne", taken=1):
                    asm("b", done)
                asm("adds", results, results, run := asm.fetch("run"))
                asm.store(results, asm.slot("run_end"))
                asm("eors", run, asm.constant("toggle", short ^ long))
                asm.save(run)
            with asm.loop(POSITIONS / len(CORNERS) - 1) as next_position:
                asm("cmp", position(is_corner=False), asm.fetch("run_end"))
                far_branch(asm, "ne", next_position)
            asm("b", top)
        asm.place(done)


def _multiply_position(
    asm: Function, channels: int, stream: Register, inputs: Register, sums: Sequence[Register], is_corner: bool
) -> Register:
    """Gives the end of the results so far."""

    def multiply(count: int, starts: bool = False) -> None:
        with asm.scope():
            words, values, product = asm.take_many("weights", 2), asm.take_many("value", WORDS), asm.take("product")
            for channel in range(count):
                if channel % 2 == 0:
                    load_next(asm, stream, *words[: 1 if is_corner else count - channel])
                elif is_corner:
                    asm("rev16", words[0], words[0])
                word, fold = words[0 if is_corner else channel % 2], "mov" if starts and not channel else "add"
                load_next(asm, inputs, *values)
                for total, value in zip(sums[:WORDS], values, strict=True):
                    asm("sxtb" if is_corner else "sxth", product, word)
                    asm("muls", product, value)
                    asm(fold, total, product)
                asm("asrs", product, word, 24 if is_corner else 16)
                for total, value in zip(sums[WORDS:], values, strict=True):
                    asm("muls", value, product)
                    asm(fold, total, value)

    rounds = _rounds(channels, is_corner)
    multiply(channels - rounds * _ROUND, starts=True)
    if rounds:
        with asm.repeated_in_frame("rounds", rounds):
            multiply(_ROUND)
    results, lows = asm.fetch("results"), asm.take_many("sum", WORDS)
    for first in range(0, len(sums), WORDS):
        for low, total in zip(lows, sums[first:], strict=False):
            asm.move(low, total)
        store_next(asm, results, *lows)
    asm.release(*lows)
    asm.save(results)
    return results


def _inverse_transform(asm: Function) -> None:
    with asm.scope():
        word = asm.fetch("sums", "word")
        asm.add_constant(end := asm.take("end"), word, _PITCH)
        with asm.until(word, to_high(asm, end), _FILTERS * WORDS):
            outputs, m = [asm.take_many(f"y{row}", 2) for row in range(2)], asm.take_many("m", 2)
            for i in range(4):
                asm.advance(word, 4 * _PITCH * bool(i))
                _fold_row(asm, word, outputs, i, m)
            for index, (row, column) in enumerate(_OUTPUTS):
                asm.store(outputs[row][column], at(word, index * _PITCH))
            asm("subs", word, 8 * _PITCH)
            asm("subs", word, 4 * _PITCH - WORD)


def _fold_row(
    asm: Function, word: Register, outputs: Sequence[Sequence[Register]], i: int, spares: Sequence[Register]
) -> None:
    """Adds row `i` of the positions to the outputs, one of their columns at a time."""

    def load(register: Register, j: int) -> None:
        asm("ldr", register, at(word, j * _PITCH))
        if 4 * i + j in CORNERS:
            asm("lsls", register, register, SCALE_BITS)

    signs, shared = OUTPUT[:, i], spares[0]
    for column, of_column in enumerate(zip(*outputs, strict=True)):
        term = of_column[i] if i < 2 else spares[1]
        if not column:
            load(term, 0)
            for j in (1, 2):
                load(shared, j)
                asm("adds", term, term, shared)
        else:
            load(term, 1)
            asm("subs", term, term, shared)
            load(shared, 3)
            asm("subs", term, term, shared)
        for total, sign in zip(of_column, signs, strict=True):
            if sign and total != term:
                asm("adds" if sign > 0 else "subs", total, total, term)


def _finish(asm: Function, form: Form, stream: Register, words: Register) -> None:
    """One filter. `words` moves on to the next one's."""
    load_next(asm, stream, bias := asm.take("bias"))
    bias, step = to_high(asm, bias), fetch_high(asm, "step")
    record = hold_record(asm, form, stream)
    asm.spill(stream)
    with repeated_far(asm, "outputs", len(_OUTPUTS)):
        lanes, out = asm.take_many("lane", ABREAST - 1, HIGH), asm.take("out")
        asm.move(out, words)
        x = _separate(asm, out, lanes)
        asm("ldr", out, at(out, len(_OUTPUTS) * _PITCH))
        add_slot(asm, out, "cursor")
        for lane in (None, *reversed(lanes)):
            if lane:
                asm.move(x, lane)
                asm("add", out, step)
            asm("add", x, bias)
            finish(asm, form, x, at(out), record)
        asm.set(x, _PITCH)
        asm("add", words, x)
    asm.release(*record)
    asm.restore(asm.take(stream.role, among=[stream.physical]))
    asm("add", words, asm.constant("back", SPREAD_BYTES - len(_OUTPUTS) * _PITCH))


def _separate(asm: Function, words: Register, lanes: Sequence[Register]) -> Register:
    """Gives the last tile's sum in a new register."""
    word, spare, scaled = asm.load("word", at(words)), asm.take("spare"), asm.take("scaled")
    asm("lsls", scaled, word, GAP)
    for index, lane in zip(itertools.count(1), lanes):
        asm("asrs", spare, scaled, GAP)
        asm("subs", word, word, spare)
        asm("asrs", spare, spare, SCALE_BITS)
        asm.move(lane, spare)
        if index < WORDS:
            asm("ldr", spare, at(words, WORD * index))
            asm("lsls", scaled, spare, GAP)
            asm("subs", scaled, scaled, word)
            word, spare = spare, word
    asm("asrs", word, word, GAP + SCALE_BITS)
    asm.release(spare, scaled)
    return word


TILES = [
    GemmTile(
        isa=ARMV6M,
        generator=partial(ScalarWinograd, epilogue=epilogue),
        computes=(Conv2D,),
        pixels=2 * COLUMNS,
        channels=_FILTERS,
        weights=(WeightFormat.BYTES,),
        windows=(partial(SpreadBlocks, transform=lambda channels, adds: _transform(adds)),),
    )
    for epilogue in EPILOGUES
]
