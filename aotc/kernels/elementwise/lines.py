"""A function of one element that differs from channel to channel, as a line or two to int8 for each channel.

Products with constants, sums with them, `affine` and PReLU are all lines but for their rounding. The reference gives
each channel's 256 results, and a line is fitted to those: if any real line passes through them, one with `LINE_BITS`
fraction bits does, since neighbouring fractions with denominators under 256 are over 2**-16 apart.

From int16, as after a layer norm, a line is the operator's own product, in two halves that each fit a word.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aotc.ir import Array, DType, Node, Tensor, row_count
from aotc.ir.rows import row_axes
from aotc.kernels.contract import Job, NotApplicableError, OtherOperatorError, Stages, require
from aotc.kernels.requantize.congruence import first_in_window
from aotc.ops.binary import Additive, Affine, Multiplicative
from aotc.ops.fixed_point import Rounding
from aotc.ops.table import tabulated_by_channel
from aotc.ops.tail import Requantize

LINE_BITS = 16
_STEEPEST = 64 << LINE_BITS  # so that no total overflows
_MOST_LINES = 1024
OPERATORS = (Affine, Additive, Multiplicative, Requantize)  # that its nodes start with
_STORED = np.arange(-128, 128)[:, None]


class Form(NamedTuple):
    """`clamp(x * slope + intercept >> shift)`. All that its code depends on."""

    bend: int | None  # inputs below it have a line of their own, for PReLU, or for ties that go away from zero
    low: int
    high: int
    shift: int = LINE_BITS
    is_wide: bool = False  # the input is int16, and the total also gains a second line `>> LINE_BITS`

    @property
    def constants(self) -> int:
        """A slope and an intercept, and then those of any second line."""
        return 2 if self.bend is None and not self.is_wide else 4


class _Step(NamedTuple):
    form: Form
    constants: list[Array]  # each broadcasts against the result


@dataclass(frozen=True, eq=False)
class Lines:
    """One or two steps, of which only the last has a clamp beyond saturation. At most one has a bend."""

    input: Tensor
    output: Tensor
    forms: tuple[Form, ...]
    constants: Array  # `[row, place, i]`, with one row if all are alike. The places repeat along a row.

    @property
    def row_length(self) -> int:
        return self.output.type.elements // row_count(self.output.shape)

    @property
    def period(self) -> int:
        return int(self.constants.shape[1])

    @property
    def in_place(self) -> tuple[Tensor, ...]:
        return () if self.forms[0].is_wide else (self.input,)

    @property
    def differs_by_row(self) -> bool:
        return len(self.constants) > 1


def _fitted(job: Job) -> Lines | str:
    """For `Job.shared`. The fit takes time, so a refusal is given as its sentence, and remembered too."""
    stages, output = job.stages, job.node.output
    shape = np.broadcast_shapes((1,) * output.type.rank, *(x.shape for x in job.node.inputs if x.is_constant))
    axes = row_axes(shape)
    start = next((axis for axis in range(axes, len(shape)) if shape[axis] > 1), len(shape))
    rows = output.shape[:axes] if math.prod(shape[:axes]) > 1 else shape[:axes]
    spread = (*rows, *shape[axes:start], *output.shape[start:])
    if math.prod(spread) > min(_MOST_LINES, output.type.elements // 2):
        return f"There are at most {_MOST_LINES} different functions, each for two elements or more."
    is_wide = _source(stages).type.dtype is DType.INT16
    if math.prod(shape) == 1 and not is_wide:
        return "Channels differ, or else one table would do."
    cuts = [cut for cut in range(1, len(stages)) if not stages[cut].is_clamp and not is_wide]
    for parts in [stages], *([stages[:cut], stages[cut:]] for cut in cuts):
        steps = [step for part in parts if (step := _wide_step(job) if is_wide else _step(part))]
        only_saturates = all((step.form.low, step.form.high) == DType.INT8.limits for step in steps[:-1])
        if len(steps) == len(parts) and only_saturates and sum(step.form.bend is not None for step in steps) < 2:
            constants = np.stack([np.broadcast_to(each, spread) for step in steps for each in step.constants], -1)
            by_row = constants.reshape(math.prod(rows), -1, constants.shape[-1]).astype(np.int32)
            return Lines(_source(stages), output, tuple(step.form for step in steps), by_row)
    return "One line gives each channel's results, or two in turn."


def lines_of(job: Job) -> Lines:
    if not all(stage.op.elementwise and len(stage.outputs) == 1 for stage in job.stages):
        raise OtherOperatorError("Every stage is elementwise.")
    x, output = _source(job.stages), job.node.output
    require(len({each for each in job.node.inputs if not each.is_constant}) == 1, "One operand is computed.")
    require(x.shape == output.shape and x.type.is_per_tensor, "It has the output's shape, and one scale.")
    require(x.type.dtype in (DType.INT8, DType.INT16) and output.type.dtype is DType.INT8, "The output is int8.")
    if isinstance(found := job.shared(_fitted), str):
        raise NotApplicableError(found)
    return found


def _source(stages: Sequence[Node]) -> Tensor:
    return next((x for x in stages[0].inputs if not x.is_constant), stages[0].inputs[0])


def _step(stages: Sequence[Node]) -> _Step | None:
    x, last = _source(stages), stages[-1]
    results = tabulated_by_channel(stages, x)
    if results is None or not x.type.dtype is last.output.type.dtype is DType.INT8:
        return None
    low, high = map(int, (last.is_clamp and last.op.clamps_to(last.output.type)) or DType.INT8.limits)
    columns = results.reshape(len(results), -1).astype(np.int64)
    for bend in None, x.type.zero_point:
        sides = [slice(None)] if bend is None else [slice(bend + 128, None), slice(max(bend + 128, 1))]
        fits = [fit for side in sides if (fit := _fit(_STORED[side], columns[side], low, high))]
        if len(fits) == len(sides):
            return _Step(Form(bend, low, high), [each.reshape(results.shape[1:]) for fit in fits for each in fit])
    return None


def _wide_step(job: Job) -> _Step | None:
    """None unless the rounding is to even, no input lands on a tie, and the upper half's total fits a word."""
    stages = Stages(job)
    op, node = stages.expect(Affine, Requantize)
    (low, high), x = stages.take_clamps(node.output), node.inputs[0].type
    stages.expect_end()
    if isinstance(op, Affine):
        gains, offsets = (each.value.data.astype(object) for each in node.inputs[1:])
        shift = op.shift
    elif isinstance(op, Requantize) and op.rounding is Rounding.EVEN:
        multiplier = op.multiplier(x)
        gains, offsets, shift = multiplier.mantissa.astype(object), np.zeros(1, object), 31 - multiplier.exponent.item()
    else:
        return None
    if not LINE_BITS < shift <= LINE_BITS + 24:
        return None
    offsets = offsets - gains * x.zero_point + (2 * node.output.type.zero_point + 1 << shift - 1)
    pairs = zip(*(each.ravel() for each in np.broadcast_arrays(gains, offsets)), strict=True)
    ties = (first_in_window(gain, offset - (gain << 15), 1 << shift, 1) for gain, offset in pairs)
    slopes, intercepts = gains + (1 << LINE_BITS - 1) >> LINE_BITS, offsets >> LINE_BITS
    if (abs(slopes) * 2**15 + abs(intercepts) >= 2**31 - 2**15).any() or any(
        each is not None and each < 2**16 for each in ties
    ):
        return None
    constants = slopes, intercepts, gains - (slopes << LINE_BITS), offsets - (intercepts << LINE_BITS)
    return _Step(Form(None, low, high, shift - LINE_BITS, True), [np.asarray(each, np.int64) for each in constants])


def _fit(inputs: Array, results: Array, low: int, high: int) -> tuple[Array, Array] | None:
    """A slope and an intercept for each column. The room for an intercept is concave in the slope, so it bisects."""
    floors = np.where(results > low, results << LINE_BITS, -(2**40))
    ceilings = np.where(results < high, (results + 1 << LINE_BITS) - 1, 2**40)

    def intercepts(slopes: Array) -> tuple[Array, Array]:
        products = inputs * slopes
        return np.maximum((floors - products).max(0), -(2**30)), np.minimum((ceilings - products).min(0), 2**30)

    slopes, steepest = np.full((2, results.shape[1]), [[-_STEEPEST], [_STEEPEST]])
    while (slopes < steepest).any():
        middle = slopes + steepest >> 1
        rises = np.subtract(*intercepts(middle + 1)) < np.subtract(*intercepts(middle))
        slopes, steepest = np.where(rises & (slopes < steepest), middle + 1, slopes), np.where(rises, steepest, middle)
    least, greatest = intercepts(slopes)
    return (slopes, least) if (least <= greatest).all() else None
