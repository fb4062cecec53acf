"""3x3 convolutions with a third as many multiplications as products. See `aotc.kernels.gemm.spread_winograd`."""

import itertools
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.asm.rv32im import IMMEDIATES, RV32IM
from aotc.ir import Array
from aotc.kernels.contract import Job, require
from aotc.kernels.gemm.spread_winograd import (
    ABREAST,
    COLUMNS,
    CORNERS,
    FIRST,
    GAP,
    HALF,
    INNER_PARAMETERS,
    LAST,
    MIDDLE,
    SPREAD_BYTES,
    SUM_BITS,
    TRANSFORM_PARAMETERS,
    WORDS,
    SpreadBlocks,
    SpreadMicroKernel,
)
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.winograd import SCALE_BITS
from aotc.kernels.linear_tiles import LinearTile, WeightFormat, staircase_in_int32
from aotc.kernels.packing import as_bytes, in_tiles
from aotc.ops.linear import Conv2D
from aotc.targets.rv32im.lanes import separate, spread
from aotc.targets.rv32im.products import multiply_accumulate
from aotc.targets.rv32im.requantize import ACTIVATIONS, Epilogue, EpilogueWriter, Form, limit
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.rv32im.weights import side_by_side

_FILTERS = 4
_UNROLLED = 4  # channels
_SUMS_BYTES = _FILTERS * SPREAD_BYTES  # of a position. The workspace has a half's, and then the outputs so far.


class ScalarWinograd(SpreadMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: SpreadBlocks) -> None:
        super().__init__(job, tile, windows)
        channels = self.geometry.channels
        require(channels % _UNROLLED == 0, f"The channels are a multiple of {_UNROLLED}.")
        require((3 * channels + 1) * SPREAD_BYTES in IMMEDIATES, "Offsets reach four records.")
        require(self.stairs.reach().max() < 1 << SUM_BITS - 1, f"The sums fit {SUM_BITS} bits.")
        self.epilogue = Epilogue(job.shared(staircase_in_int32), scale_bits=GAP + SCALE_BITS)
        self.workspace_bytes += HALF * _SUMS_BYTES

    @property
    def inner(self) -> Routine:
        return _inner()

    def generate(self) -> Routine:
        return _outer(self.epilogue.form)

    def counts(self, pixels: int) -> dict[str, float]:
        return {"rounds": self.geometry.channels / _UNROLLED, "tiles": self.tiles, "filters": self.filters / self.tiles}

    def inner_weights(self) -> Array:
        return side_by_side(*(as_bytes(in_tiles(each, _FILTERS), np.int16) for each in self.halves[0]))

    def constants(self, filters: Array) -> Array:
        """The header's length is the bytes of a record."""
        shifts, multipliers = self.epilogue.channel_constants(filters)
        parts = [
            as_bytes(in_tiles(each, _FILTERS), np.int8 if position in CORNERS else np.int16)
            for position, each in enumerate(self.halves[1])
        ]
        words = np.column_stack([self.layer.folded_bias.astype(np.int64) << SCALE_BITS, multipliers])
        bytes_ = side_by_side(*parts, in_tiles(shifts, _FILTERS))
        return self.epilogue.with_header(bytes_, words, SPREAD_BYTES * self.geometry.channels, self.filters)


@cache
def _transform(channels: int, adds: bool) -> Routine:
    summary = f"Transforms the {'sum' if adds else 'difference'} of two rows of {channels} channels."
    asm = Function(RV32IM, "aotc_winograd_inputs", TRANSFORM_PARAMETERS, summary)
    *rows, records, end = asm.arguments
    firsts, middles, lasts = ([asm.load("input", at(row, field)) for row in rows] for field in (FIRST, MIDDLE, LAST))
    asm.release(*rows)
    asm("add", end, end, firsts[0])
    places = [(firsts, 0), *((middles, x * channels) for x in range(COLUMNS)), (lasts, 0)]
    with asm.until(firsts[0], end, "channels"):
        columns, lowers = asm.take_many("column", len(places)), asm.take_many("lower", 2)
        for first in range(0, len(places), 2):
            for column, lower, (pointers, offset) in zip(columns[first:], lowers, places[first:], strict=False):
                asm("lb", column, at(pointers[0], offset))
                asm("lb", lower, at(pointers[1], offset))
            for column, lower in zip(columns[first:], lowers, strict=False):
                asm("add" if adds else "sub", column, column, lower)
        asm.release(*lowers)
        # Each is one column of all four tiles. The later two go first, for the earlier are spread in place.
        d2, d3 = (asm.take_many(f"d{x}", WORDS) for x in (2, 3))
        d0, d1 = (columns[x::2][:WORDS] for x in (0, 1))
        for x, words in ((2, d2), (3, d3), (0, d0), (1, d1)):
            spread(asm, words, columns[x::2][:ABREAST], GAP)
        result, steps = columns[-1], (("sub", d0, d2), ("add", d1, d2), ("sub", d2, d1), ("sub", d1, d3))
        for (position, (mnemonic, a, b)), word in itertools.product(enumerate(steps), range(WORDS)):
            asm(mnemonic, result, a[word], b[word])
            asm.store(result, at(records, position * channels * SPREAD_BYTES + 4 * word))
        for pointer in (*firsts, *middles, *lasts):
            asm.advance(pointer, 1)
        asm.advance(records, SPREAD_BYTES)
    return asm.finish()


@cache
def _inner() -> Routine:
    asm = Function(RV32IM, "aotc_winograd_inner", INNER_PARAMETERS, f"Half a block, {_FILTERS} filters at a time.")
    weights, records, pitch, tiles = asm.arguments
    asm("mul", pitch, pitch, size := asm.constant("size", SPREAD_BYTES))
    asm.release(size)
    sums = _workspace(asm, records, pitch)
    asm.add_constant(outputs := asm.take("outputs"), sums, HALF * _SUMS_BYTES)
    with asm.counted(tiles, "tiles"):
        asm.move(inputs := asm.take("inputs"), records)
        with asm.repeated(HALF):
            totals = _zeros(asm)
            _multiply(asm, totals, weights, inputs, pitch, weight_size=2)
            for total in itertools.chain(*totals):
                asm.stream("sw", total, sums)
        asm.advance(sums, -HALF * _SUMS_BYTES)
        with asm.repeated(_FILTERS):
            for word in range(WORDS):
                with asm.scope():
                    (left, right), below = (_fold_row(asm, sums, row, word) for row in range(2))
                    result = asm.take("output")
                    for mnemonic, pair in itertools.product(("add", "sub"), zip((left, right), below, strict=True)):
                        asm(mnemonic, result, *pair)
                        asm.stream("sw", result, outputs)
            asm.advance(sums, SPREAD_BYTES)
        asm.advance(sums, -_SUMS_BYTES)
    return asm.finish()


@cache
def _outer(form: Form) -> Routine:
    summary = f"The other half of a block and its outputs, {_FILTERS} filters at a time."
    asm = Function(RV32IM, "aotc_winograd_outer", SpreadBlocks.PARAMETERS, summary)
    header, records, *_ = asm.arguments
    bytes_, words = open_streams(asm, header)
    sums = _workspace(asm, records, pitch := asm.load("pitch", at(header, Header.offset_of("length"))))
    asm.add_constant(so_far := asm.take("so_far"), sums, HALF * _SUMS_BYTES)
    asm.spill(asm.load("left", at(header, Header.offset_of("filters"))), pitch, *asm.arguments)
    with asm.loop("tiles") as top:
        _multiply_outer(asm, bytes_, sums)
        stop, left = asm.constant("stop", _FILTERS), asm.fetch("left")
        limit(asm, stop, "bgt", left)
        asm("sub", left, left, stop)
        asm.spill(left)
        with asm.counted(stop, "filters"):
            _finish(asm, form, _outputs(asm, sums, so_far, words), bytes_, words)
            asm.advance(sums, SPREAD_BYTES)
            asm.advance(words, form.word_bytes)
            asm.advance(bytes_, form.is_per_channel)
        asm.advance(sums, -_SUMS_BYTES)
        asm("bnez", asm.fetch("left"), top)
    return asm.finish()


def _workspace(asm: Function, records: Register, pitch: Register) -> Register:
    asm("slli", sums := asm.take("sums"), pitch, HALF.bit_length() - 1)
    asm("add", sums, sums, records)
    return sums


def _zeros(asm: Function) -> list[list[Register]]:
    return [[asm.constant(f"sum{i}{j}", 0) for j in range(WORDS)] for i in range(_FILTERS)]


def _multiply(
    asm: Function,
    totals: Sequence[Sequence[Register]],
    weights: Register,
    inputs: Register,
    pitch: Register,
    weight_size: int,
) -> None:
    """One position."""
    asm("add", end := asm.take("end"), inputs, pitch)
    with asm.until(inputs, end, "rounds"):
        multiply_accumulate(asm, totals, [weights], [inputs] * WORDS, 4, _UNROLLED, weight_size=weight_size)
    asm.release(end)


def _multiply_outer(asm: Function, weights: Register, sums: Register) -> None:
    with asm.scope():
        pitch, inputs = asm.fetch("pitch"), asm.fetch("records", "inputs")
        corners = asm.constant("corners", sum(1 << each for each in CORNERS))
        with asm.loop(HALF) as top:
            totals, stored = _zeros(asm), asm.label()
            asm("andi", is_corner := asm.take("is_corner"), corners, 1)
            asm.release(is_corner)
            with asm.detour_if("bnez", is_corner, taken=len(CORNERS) / HALF, back=stored):
                _multiply(asm, totals, weights, inputs, pitch, weight_size=1)
                for total in itertools.chain(*totals):
                    asm("slli", total, total, SCALE_BITS)
            with asm.running(1 - len(CORNERS) / HALF):
                _multiply(asm, totals, weights, inputs, pitch, weight_size=2)
            asm.place(stored)
            for total in itertools.chain(*totals):
                asm.stream("sw", total, sums)
            asm("srli", corners, corners, 1)
            asm("bnez", corners, top)
    asm.advance(sums, -HALF * _SUMS_BYTES)


def _fold_row(asm: Function, sums: Register, row: int, word: int) -> tuple[Register, Register]:
    """What four positions give to the left and the right outputs, in new registers."""
    left, right, *rest = (asm.load(f"m{j}", at(sums, (4 * row + j) * _SUMS_BYTES + 4 * word)) for j in range(4))
    asm("add", left, left, right)
    asm("add", left, left, rest[0])
    for each in rest:
        asm("sub", right, right, each)
    asm.release(*rest)
    return left, right


def _outputs(asm: Function, sums: Register, so_far: Register, bias: Register) -> list[list[list[Register]]]:
    """One filter's words `[row][column]`."""
    outputs = [[asm.take_many(f"y{row}{column}", WORDS) for column in range(2)] for row in range(2)]
    with asm.scope():
        start, spread_start = asm.load("bias", at(bias)), asm.take("spread_bias")
        for word in range(WORDS):
            for each in itertools.chain(*outputs):
                asm.stream("lw", each[word], so_far)
            asm("slli", spread_start, start, GAP * (WORDS - word))
            asm("add", spread_start, spread_start, start)
            for row, mnemonic in enumerate(("add", "sub")):
                with asm.scope():
                    for each, term in zip(outputs[row], _fold_row(asm, sums, row, word), strict=True):
                        asm(mnemonic, each[word], each[word], term)
                        asm("add", each[word], each[word], spread_start)
    return outputs


def _finish(
    asm: Function, form: Form, outputs: Sequence[Sequence[Sequence[Register]]], bytes_: Register, words: Register
) -> None:
    """The upper row waits in the frame if the epilogue needs its room."""
    waiting = [] if form.is_lean else list(itertools.chain(*outputs[0]))
    asm.spill(*waiting)
    header = asm.fetch("constants", "header")
    step = asm.load("step", at(header, Header.offset_of("filters")))
    writer = EpilogueWriter(asm, form, header)
    asm.release(header)
    asm("slli", step, step, form.out_bytes.bit_length(), note="two pixels")
    with writer.channel(at(words, 4), at(bytes_)):
        for row, column in itertools.product((1, 0), (0, 1)):
            lanes = separate(asm, [asm.fetch(y.role) if y in waiting else y for y in outputs[row][column]], GAP)
            with asm.scope():
                out = asm.fetch(f"out{row}")
                if column:
                    asm("srli", spare := asm.take("spare"), step, 1)
                    asm("addi", out, out, form.out_bytes)
                    asm.save(out)
                    asm("add", out, out, spare)
                    asm.release(spare)
                for lane in lanes:
                    writer.store(lane, at(out, -column * form.out_bytes))
                    if lane != lanes[-1]:
                        asm("add", out, out, step)
            asm.release(*lanes)


TILES = [
    GemmTile(
        isa=RV32IM,
        generator=ScalarWinograd,
        computes=(Conv2D,),
        pixels=2 * COLUMNS,
        channels=_FILTERS,
        activations=ACTIVATIONS,
        weights=(WeightFormat.BYTES,),
        windows=(partial(SpreadBlocks, transform=_transform),),
    )
]
