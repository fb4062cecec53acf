"""The tiles that quantize floats to int8, and may interleave the planes of an image as they do.

They use integer instructions only, so that an integer model with a float input needs no FPU. The magnitude in steps is
estimated from the float's bits, and one comparison with a threshold makes that exact.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from aotc.ir import Array, row_count
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, KernelFactory, Operators, Stages, require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, call_on_each_row, row_of
from aotc.kernels.elementwise.formulas.quantizer import thresholds
from aotc.kernels.packing import joined
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.conversion import Quantize
from aotc.ops.movement import Transpose

MANTISSA_BITS, INFINITY = 23, 0x7F800000  # any greater word is negative, or a NaN, which counts as negative
_LEAST_ELEMENTS = 32  # which repay the code


class Planes(NamedTuple):
    """All that the code depends on. An output row interleaves a run of `length` floats for each channel."""

    channels: int
    length: int
    step: int  # in bytes, from one run to the next
    zero_point: int
    # With its leading one in bit 31, a mantissa times this has an upper word of `steps << unit_exponent - exponent`.
    reciprocal: int
    unit_exponent: int

    @property
    def index_bits(self) -> int:
        """Of the thresholds. With the zero point in the middle, no result is more than 128 steps from it."""
        return 7 if self.zero_point in (-1, 0) else 8


class QuantizeMicroKernel(MicroKernel):
    """Its routine takes `UNARY_PARAMETERS`. Threshold n is the least magnitude that is n + 1 steps from zero."""

    def __init__(self, job: Job, tile: Tile) -> None:
        stages, x, y = Stages(job), job.node.inputs[0], job.node.output.type
        moved = stages.take(Transpose)
        op, _ = stages.expect(Quantize)
        stages.expect_end()
        tile.require_activations(y)
        require(not x.is_constant and y.elements >= _LEAST_ELEMENTS, f"There are {_LEAST_ELEMENTS} inputs or more.")
        require(2.0**-90 < op.scale < 2.0**90, "The scale is from 2**-90 to 2**90.")
        count, rows = 1, row_count(y.shape)
        if moved:
            batch = 1 + (moved[0].permutation[1:2] == (1,))  # axes. As one row, there is a second.
            is_image = math.prod(x.shape[:batch]) == 1 and x.type.rank > batch + 1
            is_image &= moved[0].permutation == (*range(batch), *range(batch + 1, x.type.rank), batch)
            require(is_image, "A transpose makes the channels of one image its last axis.")
            count = y.shape[-1]
        fraction, exponent = math.frexp(1 / op.scale)
        length, self.is_transposed = y.elements // rows // count, bool(moved)
        step = 4 * length * (rows if moved else 1)
        self.planes = Planes(count, length, step, op.zero_point, int(fraction * 2**31), 157 - exponent)
        self.thresholds = thresholds(op, 1 << self.planes.index_bits)

    def constants(self) -> Array:
        return joined(self.thresholds)


class TiledQuantize(TiledKernel):
    micro: QuantizeMicroKernel

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.micro = tile.generator(job, tile)
        self.lead = None if self.micro.is_transposed else 0

    def band_cycles(self, rows: int) -> float:
        return rows * (self.tile.in_c(2 * ROW_INSTRUCTIONS) + self.tile.cycles(self.micro.routine))

    def call(self) -> Call:
        micro = self.micro
        floats = f"(const float *){row_of(0, '0')} + y * {micro.planes.length}" if micro.is_transposed else row_of(0)
        return call_on_each_row(micro.routine, micro.constants(), [floats, row_of(1)])


@dataclass(frozen=True, kw_only=True)
class QuantizeTile(Tile):
    """Its generator is a `QuantizeMicroKernel`."""

    computes: Operators = (Quantize, Transpose)

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledQuantize, tile=self)
