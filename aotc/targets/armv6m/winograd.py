"""3x3 convolutions with a third as many multiplications as products. See `aotc.kernels.gemm.spread_winograd`.

Two filters' sums fill the high registers, and a word has a weight of each, or in a corner two. The workspace has those
six words for each position of a half. The outputs' words replace the last four, and behind them are the places where
they go. Then come the outputs so far.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    HALF,
    INNER_PARAMETERS,
    SPREAD_BYTES,
    SUM_BITS,
    WORDS,
    SpreadBlocks,
    SpreadMicroKernel,
)
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.winograd import SCALE_BITS
from aotc.kernels.linear_tiles import LinearTile, WeightFormat
from aotc.kernels.packing import as_bytes, joined, pad_to_multiple
from aotc.ops.linear import Conv2D
from aotc.targets.armv6m.fields import pack_fields
from aotc.targets.armv6m.frames import add_slot, clear, copy_to_slots, fetch_high, header_words, repeated_far
from aotc.targets.armv6m.products import each_tile, tile_filters
from aotc.targets.armv6m.requantize import EPILOGUES, EpilogueFactory, Form, finish, hold_record
from aotc.targets.armv6m.winograd_transforms import transform

_FILTERS = 2
_PITCH = _FILTERS * SPREAD_BYTES  # of the positions in the workspace
_OUTPUTS = ((1, 0), (1, 1), (0, 0), (0, 1))  # the row and column in each of Winograd's tiles, in their order
_SO_FAR = (HALF + len(_OUTPUTS)) * _PITCH
_STRAIGHT, _ROUND = 16, 6  # channels: the most that take no loop, and those in one


class ScalarWinograd(SpreadMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: SpreadBlocks, epilogue: EpilogueFactory) -> None:
        super().__init__(job, tile, windows)
        require(self.filters >= _FILTERS, "The filters fill a tile.")
        require(128 * np.abs(self.matrix).sum(axis=1).max() < 1 << SUM_BITS - 1, f"The products fit {SUM_BITS} bits.")
        self.epilogue = job.shared(epilogue)
        self.workspace_bytes += _SO_FAR
        self.extra_flash_bytes += self.epilogue.extra_bytes
        slide, sums = windows.slide, windows.workspace_offset
        self.header = {"sums": sums, "sums_end": sums + HALF * _PITCH, "so_far": sums + _SO_FAR}
        self.header |= {"pixel_bytes": slide.out_pixel_bytes}
        self.header |= {"last_tile_offset": (self.filters - _FILTERS) * slide.out_dtype.size} | self.epilogue.header

    @property
    def inner(self) -> Routine:
        return _inner(self.geometry.channels)

    def generate(self) -> Routine:
        return _outer(self.geometry.channels, self.epilogue.form, tuple(self.header))

    def counts(self, pixels: int) -> dict[str, float]:
        return {"tiles": self.tiles}

    def inner_weights(self) -> Array:
        tiles = tile_filters(np.arange(self.filters), _FILTERS)
        return as_bytes(self.halves[0][:, tiles].transpose(1, 0, 3, 2), np.int16)

    def constants(self, filters: Array) -> Array:
        tiles = tile_filters(filters, _FILTERS)
        positions = self.halves[1][:, tiles].swapaxes(2, 3)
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
    runs = np.split(weights, [channels - _rounds(channels, is_corner=True) * _ROUND], axis=1)
    fields = np.concatenate([pad_to_multiple(run, 2, axis=1) for run in runs], axis=1).reshape(tiles, -1)
    return as_bytes(pack_fields(fields, 8), np.int32)


@cache
def _inner(channels: int) -> Routine:
    asm = Function(ARMV6M, "aotc_winograd_inner", INNER_PARAMETERS, f"Half a block, {_FILTERS} filters at a time.")
    stream, records, place, tiles = asm.arguments
    asm.move(place, records)
    steps = {"sums": HALF * SPREAD_BYTES * channels, "sums_end": HALF * _PITCH, "so_far": _SO_FAR - HALF * _PITCH}
    for slot, step in steps.items():
        asm.advance(place, step)
        asm.store(place, asm.slot(slot))
    asm.release(place)
    asm.spill(records, tiles)
    with asm.loop("tiles") as top:
        with asm.scope():
            inputs, sums = asm.fetch("records", "inputs"), asm.take_many("sum", _FILTERS * WORDS, HIGH)
            asm.spill(asm.fetch("sums", "results"))
            with asm.loop(HALF) as next_position:
                results = _multiply_position(asm, channels, stream, inputs, sums, is_corner=False)
                asm("cmp", results, asm.fetch("sums_end"))
                far_branch(asm, "ne", next_position)
        with _each_word(asm, stream) as (word, so_far):
            outputs, spares = asm.take_many("y", 4), asm.take_many("m", 2)
            _fold_row(asm, word, outputs[2:], spares[0])
            asm("adds", word, 4 * _PITCH)
            _fold_row(asm, word, (outputs[1], spares[1]), spares[0])
            for upper, lower, term in zip(outputs[:2], outputs[2:], (outputs[1], spares[1]), strict=True):
                asm("adds", upper, lower, term)
                asm("subs", lower, lower, term)
            store_next(asm, so_far, *outputs)
        asm("subs", tiles := asm.fetch("tiles"), 1)
        asm.spill(tiles)
        far_branch(asm, "ne", top)
    return asm.finish()


@cache
def _outer(channels: int, form: Form, slots: tuple[str, ...]) -> Routine:
    summary = f"The other half of a block and its outputs, {_FILTERS} filters at a time."
    asm = Function(ARMV6M, "aotc_winograd_outer", SpreadBlocks.PARAMETERS, summary)
    stream, records, *outs = asm.arguments
    asm.spill(*outs)
    copy_to_slots(asm, stream, slots, [records] * 3)
    asm.spill(records)
    stream = asm.reuse(stream, "stream")
    _list_outputs(asm, form.output.size)
    with each_tile(asm, _FILTERS * form.output.size):
        _multiply_outer(asm, channels, stream)
        _add_outer(asm, stream)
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


def _multiply_outer(asm: Function, channels: int, stream: Register) -> None:
    """Two other positions follow every second corner."""
    with asm.scope():
        inputs, sums = asm.fetch("records", "inputs"), asm.take_many("sum", _FILTERS * WORDS, HIGH)
        asm.spill(asm.fetch("sums", "results"), asm.constant("run", 0))
        position, done = partial(_multiply_position, asm, channels, stream, inputs, sums), asm.label()
        with asm.loop(len(CORNERS)) as top:
            with asm.scope():
                asm("cmp", results := position(is_corner=True), asm.fetch("sums_end"))
                with asm.skipped_if("bne", taken=1):
                    asm("b", done)
                asm("eors", run := asm.fetch("run"), asm.constant("toggle", 2 * _PITCH))
                asm.save(run)
                with asm.skipped_if("bne", taken=0.5):
                    asm("b", top)
                asm("adds", results, results, run)
                asm.store(results, asm.slot("run_end"))
            with asm.running(0.5), asm.loop(2) as next_position:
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


@contextmanager
def _each_word(asm: Function, stream: Register) -> Iterator[tuple[Register, Register]]:
    """Gives its place in the first position, and the outputs so far. The body moves on to the fifth, and past those."""
    asm.spill(stream)
    with asm.scope():
        word, so_far = asm.fetch("sums", "word"), asm.fetch("so_far")
        asm.add_constant(end := asm.take("end"), word, _PITCH)
        with asm.until(word, to_high(asm, end), _FILTERS * WORDS):
            yield word, so_far
            asm("subs", word, 4 * _PITCH - WORD)
        asm.save(so_far)
    asm.restore(asm.take(stream.role, among=[stream.physical]))


def _add_outer(asm: Function, stream: Register) -> None:
    with _each_word(asm, stream) as (word, so_far):
        outputs, (spare, term) = asm.take_many("y", 4), asm.take_many("m", 2)
        load_next(asm, so_far, *outputs)
        for row, (add, subtract) in enumerate((("adds", "subs"), ("subs", "adds"))):
            left, right = outputs[2 * row : 2 * row + 2]
            asm.advance(word, 4 * _PITCH * row)
            for total, mnemonic, j in ((left, add, 0), (right, subtract, 3)):
                asm("ldr", term, at(word, j * _PITCH))
                asm("lsls", term, term, SCALE_BITS)
                asm(mnemonic, total, total, term)
            asm("ldr", term, at(word, _PITCH))
            asm("ldr", spare, at(word, 2 * _PITCH))
            for total, mnemonic in ((left, add), (right, subtract)):
                asm(add, total, total, term)
                asm(mnemonic, total, total, spare)
        for index, (row, column) in enumerate(_OUTPUTS):
            asm.store(outputs[2 * row + column], at(word, index * _PITCH))


def _fold_row(asm: Function, word: Register, results: Sequence[Register], spare: Register) -> None:
    """What four positions give to the left and the right outputs."""
    left, right = results
    for j, register in enumerate((left, right, spare)):
        asm("ldr", register, at(word, j * _PITCH))
    asm("adds", left, left, right)
    asm("adds", left, left, spare)
    asm("subs", right, right, spare)
    asm("ldr", spare, at(word, 3 * _PITCH))
    asm("subs", right, right, spare)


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
        windows=(partial(SpreadBlocks, transform=lambda channels, adds: transform(adds)),),
    )
    for epilogue in EPILOGUES
]
