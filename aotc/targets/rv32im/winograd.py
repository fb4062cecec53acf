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
    LAST,
    MIDDLE,
    SPREAD_BYTES,
    SUM_BITS,
    TRANSFORM_PARAMETERS,
    WORDS,
    SpreadBlocks,
    extra_flash_bytes,
)
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.winograd import BIAS_POSITION, OUTPUT, POSITIONS, SCALE_BITS, winograd
from aotc.kernels.linear_tiles import LinearMicroKernel, LinearTile, WeightFormat, staircase_in_int32
from aotc.kernels.packing import as_bytes, in_tiles
from aotc.ops.linear import Conv2D
from aotc.targets.rv32im.lanes import separate, spread
from aotc.targets.rv32im.products import multiply_accumulate
from aotc.targets.rv32im.requantize import ACTIVATIONS, Epilogue, EpilogueWriter, Form, limit
from aotc.targets.rv32im.streams import Header, open_streams
from aotc.targets.rv32im.weights import side_by_side

_FILTERS = 4
_UNROLLED = 4  # channels. Twice as many where they can be, except in the corners.
_SUMS_BYTES = _FILTERS * SPREAD_BYTES  # of a position, in the workspace


class ScalarWinograd(LinearMicroKernel):
    def __init__(self, job: Job, tile: LinearTile, windows: SpreadBlocks) -> None:
        self.winograd = job.shared(winograd)
        super().__init__(job, tile, windows)
        channels = self.geometry.channels
        require(channels % _UNROLLED == 0, f"The channels are a multiple of {_UNROLLED}.")
        require((3 * channels + 1) * SPREAD_BYTES in IMMEDIATES, "Offsets reach four records.")
        require(self.stairs.reach().max() < 1 << SUM_BITS - 1, f"The sums fit {SUM_BITS} bits.")
        self.epilogue = Epilogue(job.shared(staircase_in_int32), scale_bits=GAP + SCALE_BITS)
        self.unrolled = _UNROLLED * (2 if channels % (2 * _UNROLLED) == 0 else 1)
        self.tiles, self.workspace_bytes = -(-self.filters // _FILTERS), POSITIONS * _SUMS_BYTES
        self.extra_flash_bytes = extra_flash_bytes(self.layer, _FILTERS)

    def generate(self) -> Routine:
        return _routine(self.unrolled, self.epilogue.form)

    def counts(self, pixels: int) -> dict[str, float]:
        return {
            "tiles": self.tiles,
            "rounds": self.geometry.channels / self.unrolled,
            "corner_rounds": self.geometry.channels / _UNROLLED,
            "filters": self.filters / self.tiles,
        }

    def constants(self, filters: Array) -> Array:
        """The header's length is the bytes of a record."""
        shifts, multipliers = self.epilogue.channel_constants(filters)
        positions = self.winograd.weights.reshape(self.filters, POSITIONS, -1).swapaxes(0, 1)
        parts = [
            in_tiles(each >> SCALE_BITS, _FILTERS)
            if index in CORNERS
            else as_bytes(in_tiles(each, _FILTERS), np.int16)
            for index, each in enumerate(positions)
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
def _routine(unrolled: int, form: Form) -> Routine:
    asm = Function(RV32IM, "aotc_winograd", SpreadBlocks.PARAMETERS, f"A block, {_FILTERS} filters at a time.")
    bytes_, words = open_streams(asm, header := asm.arguments[0])
    asm.spill(asm.load("left", at(header, Header.offset_of("filters"))), *asm.arguments)
    with asm.loop("tiles") as top:
        asm.spill(words)
        sums = _multiply(asm, bytes_, unrolled)
        asm.restore(asm.take(words.role, among=[words.physical]))
        asm.advance(sums, -POSITIONS * _SUMS_BYTES)
        stop, left = asm.constant("stop", _FILTERS), asm.fetch("left")
        limit(asm, stop, "bgt", left)
        asm("sub", left, left, stop)
        asm.spill(left)
        with asm.counted(stop, "filters"):
            _finish(asm, form, _inverse_transform(asm, sums, words), bytes_, words)
            asm.advance(sums, SPREAD_BYTES)
            asm.advance(words, form.word_bytes)
            asm.advance(bytes_, form.is_per_channel)
        asm("bnez", asm.fetch("left"), top)
    return asm.finish()


def _multiply(asm: Function, weights: Register, unrolled: int) -> Register:
    """Gives the end of the sums in the workspace."""
    results = asm.take("results")
    with asm.scope():
        pitch, inputs = asm.fetch("constants", "pitch"), asm.fetch("records", "inputs")
        asm("lw", pitch, at(pitch, Header.offset_of("length")))
        corners, end = asm.constant("corners", sum(1 << each for each in CORNERS)), asm.take("end")
        asm("slli", results, pitch, POSITIONS.bit_length() - 1)
        asm("add", results, results, inputs)
        with asm.loop(POSITIONS) as top:
            sums = [[asm.constant(f"sum{i}{j}", 0) for j in range(WORDS)] for i in range(_FILTERS)]
            multiply, stored = partial(multiply_accumulate, asm, sums, weights, [inputs] * WORDS, 4), asm.label()
            asm("andi", end, corners, 1)
            with asm.detour_if("bnez", end, taken=len(CORNERS) / POSITIONS, back=stored):
                asm("add", end, inputs, pitch)
                with asm.until(inputs, end, "corner_rounds"):
                    multiply(_UNROLLED)
                for total in itertools.chain(*sums):
                    asm("slli", total, total, SCALE_BITS)
            with asm.running(1 - len(CORNERS) / POSITIONS):
                asm("add", end, inputs, pitch)
                with asm.until(inputs, end, "rounds"):
                    multiply(unrolled, weight_size=2)
            asm.place(stored)
            for total in itertools.chain(*sums):
                asm.stream("sw", total, results)
            asm("srli", corners, corners, 1)
            asm("bnez", corners, top)
    return results


def _inverse_transform(asm: Function, sums: Register, bias: Register) -> list[list[list[Register]]]:
    """One filter's words `[row][column]` of the four tiles' outputs."""
    outputs = [[asm.take_many(f"y{row}{column}", WORDS) for column in range(2)] for row in range(2)]
    with asm.scope():
        m, start = asm.take_many("m", 4), asm.load("bias", at(bias))
        for word, i in itertools.product(range(WORDS), range(4)):
            upper, lower = ([each[word] for each in row] for row in outputs)
            left, right = upper if i == 0 else lower if i == 1 else m[:2]
            for j, register in enumerate((left, right, *m[2:])):
                asm("lw", register, at(sums, (4 * i + j) * _SUMS_BYTES + 4 * word))
            if i == BIAS_POSITION[0]:
                asm("slli", m[0], start, GAP * (WORDS - word))
                asm("add", right, right, start)
                asm("add", right, right, m[0])
            asm("add", left, left, right)
            asm("add", left, left, m[2])
            asm("sub", right, right, m[2])
            asm("sub", right, right, m[3])
            for row, sign in zip((upper, lower), OUTPUT[:, i], strict=True):
                for total, term in zip(row, (left, right), strict=True):
                    if sign and total != term:
                        asm("add" if sign > 0 else "sub", total, total, term)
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
