"""The tiles that normalise each vector along the last axis. A call takes all the vectors of one row."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from aotc.asm import Function, InstructionSet, Register, Routine
from aotc.ir import Array, row_count
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, KernelFactory, require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, call_on_each_row, row_of
from aotc.kernels.packing import joined
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.softmax import Softmax
from aotc.ops.standardization import Standardize

NORM_PARAMETERS = ("const void *constants", "const void *in", "void *out", "int vectors")
LONGEST_VECTOR = 4095  # whose sums of exponentials and of squares fit a word
TOP_OF_TABLE = 4 * 255  # bytes into a softmax's constants
GUARD_BITS = 13  # of the upper word of a standardization's last product, below its result
LEAST_ELEMENTS = 48  # which repay the code and the table


class Form(Hashable, Protocol):
    """All that a tile's code depends on."""

    @property
    def depth(self) -> int: ...


class NormMicroKernel(MicroKernel):
    """A tile gives `write`: the body of a function that takes `NORM_PARAMETERS`, with a loop over `vectors`."""

    form: Form
    write: Callable[[Function, Any], None]  # a static method, whose second argument is the `form`

    def __init__(self, job: Job, tile: Tile, depth: int) -> None:
        self.input, self.output, self.depth = job.node.inputs[0], job.node.output, depth
        self._isa, self._name = tile.isa, job.node.op.name
        require(not self.input.is_constant, "The input is computed at run time.")
        tile.require_activations(self.input.type)
        require(self.depth <= LONGEST_VECTOR, f"A vector has at most {LONGEST_VECTOR} elements.")
        require(self.input.type.elements >= LEAST_ELEMENTS, f"There are {LEAST_ELEMENTS} elements or more.")

    def constants(self) -> Array | None:
        return None

    def generate(self) -> Routine:
        return _routine(self._isa, self._name, self.write, self.form)


@cache
def _routine(isa: InstructionSet, name: str, write: Callable[[Function, Any], None], form: Form) -> Routine:
    asm = Function(isa, f"aotc_{name}_row", NORM_PARAMETERS, f"Applies {name} to vectors of {form.depth}.")
    write(asm, form)
    return asm.finish()


class Shares(NamedTuple):
    """All that the code of a softmax depends on."""

    depth: int
    is_even: bool  # or else the rounding is double
    zero_point: int
    # With even rounding the gain is `(mantissa << 30) // total`, and a share is `exponential * gain >> 31 + shift`.
    mantissa: int = 0
    shift: int = 0


class SoftmaxMicroKernel(NormMicroKernel):
    """Its constants are 256 exponentials. The last is of the greatest input, and each before it of one step less.

    With even rounding only the shares of the greatest inputs can be ties, so all others may round theirs up.
    """

    def __init__(self, job: Job, tile: Tile) -> None:
        op, x, y = job.sole_op(Softmax), job.node.inputs[0].type, job.node.output.type
        super().__init__(job, tile, x.shape[-1])
        require(op.rows_needed(x), "The axis is the last.")
        tile.require_activations(y)
        self.exponentials, self.form = op.exponentials(x), Shares(self.depth, False, y.zero_point)
        if op.rounding is Rounding.EVEN:
            to_output = Multiplier.of(1 / y.scale)
            shift, others = 30 - to_output.exponent.item(), self.exponentials[1:]
            require((others[others > 0] % (1 << shift)).all(), "Only the greatest input's share can be a tie.")
            self.form = Shares(self.depth, True, y.zero_point, to_output.mantissa.item(), shift)

    def constants(self) -> Array:
        return joined(self.exponentials[::-1].astype(np.int32))


class Moments(NamedTuple):
    """All that the code of a standardization depends on."""

    depth: int
    origin: int | None  # the stored value that stands for the mean, unless that is computed
    epsilon: int  # as `Standardize.stored_epsilon` gives it
    fraction_bits: int


class Standardizer(NamedTuple):
    """A result is `(x * slope + intercept) * mantissa >> 32 + GUARD_BITS`, with ties to even. It fits 16 bits."""

    slope: Register
    intercept: Register
    mantissa: Register


class StandardizeMicroKernel(NormMicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        op, x = job.sole_op(Standardize), job.node.inputs[0].type
        super().__init__(job, tile, op.count(x))
        require(op.rows_needed(x) and op.loops(x)[1:3] == (1, 1), "The axes are the last ones.")
        origin = None if op.centered else x.zero_point
        self.form = Moments(self.depth, origin, op.stored_epsilon(x), op.fraction_bits(x))


class TiledNorm(TiledKernel):
    micro: NormMicroKernel
    lead = 0

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.micro = tile.generator(job, tile)
        x = self.micro.input
        self.vectors = x.type.elements // row_count(x.shape) // self.micro.depth
        self.in_place = (x,) if self.micro.output.type.dtype is x.type.dtype else ()

    def band_cycles(self, rows: int) -> float:
        return rows * (
            self.tile.in_c(2 * ROW_INSTRUCTIONS) + self.tile.cycles(self.micro.routine, vectors=self.vectors)
        )

    def call(self) -> Call:
        return call_on_each_row(self.micro.routine, self.micro.constants(), [row_of(0), row_of(1), str(self.vectors)])


@dataclass(frozen=True, kw_only=True)
class NormTile(Tile):
    """Its generator is a `NormMicroKernel`, which must work in place if the type stays."""

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledNorm, tile=self)
