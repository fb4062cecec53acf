"""Plans a strided copy: the loops that write one output row from start to end, in runs as long as the input allows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from aotc.ir import Array, TensorType, row_count
from aotc.ir.rows import row_axes
from aotc.ops.movement import Concat
from aotc.ops.rearrangement import Rearrangement, combine

_MAX_SEGMENTS = 3  # of one loop, as in padding. With more, a table is smaller than the code.
_LONGEST_TABLE = 256  # that is worth its flash, where a division could take its place
_MOST_UNROLLED_CHANNELS = 48  # with more, the layers around them take nearly all the time


@dataclass(frozen=True)
class Index:
    """A C expression: a constant, plus terms that depend on loop variables."""

    constant: int = 0
    terms: tuple[str, ...] = ()

    def __add__(self, other: "Index") -> "Index":
        return Index(self.constant + other.constant, other.terms + self.terms)

    def __str__(self) -> str:
        parts = [*self.terms, *([str(self.constant)] if self.constant or not self.terms else [])]
        return " + ".join(parts).replace("+ -", "- ")


@dataclass(frozen=True)
class Fill:
    count: int


@dataclass(frozen=True)
class Copy:
    count: int
    row: Index = Index()
    column: Index = Index()
    operand: int = 0


@dataclass(frozen=True)
class Loop:
    count: int
    variable: str
    body: tuple["Step", ...]


Step = Fill | Copy | Loop


@dataclass(frozen=True)
class Branch:
    """What to do for each output row `y` that meets the condition, and no earlier branch's. The last has none."""

    condition: str
    steps: tuple[Step, ...]

    @property
    def fixed_rows(self) -> dict[int, Index]:
        """For each operand of which it reads only one row, that row."""
        copies = [step for step, _ in walk(self.steps) if isinstance(step, Copy)]
        rows = {(copy.operand, copy.row) for copy in copies}
        variables = [step.variable for step, _ in walk(self.steps) if isinstance(step, Loop)]
        is_fixed = len(rows) == len(dict(rows)) and not any(v in str(row) for _, row in rows for v in variables)
        return {copy.operand: copy.row for copy in copies} if is_fixed else {}


@dataclass
class CopyPlan:
    branches: list[Branch] = field(default_factory=list)
    tables: dict[str, Array] = field(default_factory=dict)
    _column_unit: int = 0

    @property
    def steps(self) -> list[Step]:
        return [step for branch in self.branches for step, _ in walk(branch.steps)]

    @property
    def unit(self) -> int:
        """The greatest number of elements that divides the start and the length of every run, within its rows."""
        return math.gcd(self._column_unit, *(step.count for step in self.steps if not isinstance(step, Loop)))

    def column(self, values: Array, variable: str, matters: Array | slice = slice(None)) -> Index:
        """`index`, for a term of a run's start."""
        self._column_unit = math.gcd(self._column_unit, *values[matters].tolist())
        return self.index(values, variable, matters)

    def index(self, values: Array, variable: str, matters: Array | slice = slice(None)) -> Index:
        """An expression that is `values[variable]` wherever that matters."""
        positions, wanted = np.arange(len(values))[matters], values[matters]
        slope = int(wanted[1] - wanted[0]) // int(positions[1] - positions[0]) if len(wanted) > 1 else 0
        start = int(wanted[0] - slope * positions[0])
        if np.array_equal(wanted, start + slope * positions):
            return Index(start, (variable if slope == 1 else f"{slope} * {variable}",) * bool(slope))
        if len(values) > _LONGEST_TABLE and (index := _in_two_loops(values, variable)):
            return index
        return Index(0, (f"{self.table(values)}[{variable}]",))

    def table(self, values: Array) -> str:
        name = next((name for name, each in self.tables.items() if np.array_equal(each, values)), None)
        name = name or f"table{len(self.tables)}"
        self.tables[name] = values
        return name


def walk(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step, nested ones included, with how often it runs."""
    for step in steps:
        yield step, times
        if isinstance(step, Loop):
            yield from walk(step.body, times * step.count)


def plan_rearrangement(op: Rearrangement, x: TensorType) -> CopyPlan:
    plan, loops, rows = CopyPlan(), op.offsets(x), row_count((output := op.output_type(x)).shape)
    (spans,), input_rows = op.rows_needed(x), row_count(x.shape)
    is_contiguous = not spans.first.any() and (spans.end == input_rows).all()
    row_length = x.elements if is_contiguous else x.elements // input_rows

    def place(steps: Sequence[Step], offsets: Array, variable: str, matters: Array | slice = slice(None)) -> list[Step]:
        row = plan.index(offsets // row_length, variable, matters)
        column = plan.column(offsets % row_length, variable, matters)
        return [_shifted(step, row, column) for step in steps]

    def around(body: list[Step], length: int, offsets: Array, variable: str) -> Iterator[Step]:
        """A loop whose body writes `length` elements."""
        segments = _segments(offsets)
        for segment in segments if len(segments) <= _MAX_SEGMENTS or offsets.min() < 0 else [offsets]:
            is_run = (
                len(body) == 1
                and isinstance(body[0], Copy)
                and length < row_length
                and (np.diff(segment) == length).all()
            )
            if segment[0] < 0:
                yield Fill(length * len(segment))
            elif len(segment) == 1:
                yield from place(body, segment, variable)
            elif is_run:
                yield from place([replace(body[0], count=length * len(segment))], segment[:1], variable)
            else:
                yield Loop(len(segment), variable, tuple(place(body, segment, variable)))

    outer = next(count for count in range(len(loops) + 1) if math.prod(map(len, loops[:count])) == rows)
    steps: list[Step] = [Copy(1)]
    for depth in reversed(range(outer, len(loops))):
        steps = list(around(steps, math.prod(map(len, loops[depth + 1 :])), loops[depth], f"i{depth}"))
    starts = combine(loops[:outer])
    is_copied = starts >= 0
    if not is_copied.all():
        plan.branches.append(Branch(_not_among(plan, is_copied), (Fill(output.elements // rows),)))
    plan.branches.append(Branch("", tuple(place(steps, np.maximum(starts, 0), "y", is_copied))))
    return plan


def plan_reshape(output: TensorType) -> CopyPlan:
    """From a contiguous input."""
    plan, rows = CopyPlan(), row_count(output.shape)
    length = output.elements // rows
    plan.branches.append(Branch("", (Copy(length, column=plan.column(np.arange(rows) * length, "y")),)))
    return plan


def plan_channels(channels: Array, x: TensorType) -> CopyPlan:
    """The same ones from each pixel of a row."""
    plan, rows, depth = CopyPlan(), row_count(x.shape), x.shape[-1]
    pixels, row = x.elements // rows // depth, plan.index(np.arange(rows), "y")
    start = plan.column(np.arange(pixels) * depth, "pixel")

    def copy(chosen: Array) -> Copy:
        return Copy(1, row, start + plan.column(chosen, "channel"))

    is_unrolled = len(channels) <= _MOST_UNROLLED_CHANNELS
    body = tuple(map(copy, channels[:, None])) if is_unrolled else (Loop(len(channels), "channel", (copy(channels),)),)
    plan.branches.append(Branch("", (Loop(pixels, "pixel", body),)))
    return plan


def plan_concat(op: Concat, parts: Sequence[TensorType]) -> CopyPlan:
    output, plan = op.output_type(*parts), CopyPlan()
    axis, rows = op.axis % output.rank, row_count(output.shape)
    if axis >= row_axes(output.shape):
        count, row = math.prod(output.shape[:axis]) // rows, plan.index(np.arange(rows), "y")
        lengths = [math.prod(part.shape[axis:]) for part in parts]
        copies = tuple(Copy(n, row, plan.column(np.arange(count) * n, "i"), index) for index, n in enumerate(lengths))
        plan.branches.append(Branch("", copies if count == 1 else (Loop(count, "i", copies),)))
        return plan
    for index, spans in enumerate(op.rows_needed(*parts)):
        is_taken = spans.end > spans.first
        copy = Copy(output.elements // rows, plan.index(spans.first, "y", is_taken), operand=index)
        plan.branches.append(Branch(_not_among(plan, ~is_taken) if index + 1 < len(parts) else "", (copy,)))
    return plan


def _in_two_loops(values: Array, variable: str) -> Index | None:
    """If the variable counts through two axes, as the rows of a transposed batch of sequences do."""
    steps = np.diff(values)
    count, start, inner = int((steps != steps[0]).argmax()) + 1, int(values[0]), int(steps[0])
    outer, (laps, places) = int(values[count]) - start, np.divmod(np.arange(len(values)), count)
    if not np.array_equal(values, start + outer * laps + inner * places):
        return None
    terms = ((outer, "/"), (inner, "%"))
    return Index(start, tuple(f"{n} * (int)((unsigned){variable} {sign} {count}u)" for n, sign in terms if n))


def _not_among(plan: CopyPlan, is_among: Array) -> str:
    """A condition on `y`."""
    edges = [0, *np.flatnonzero(np.diff(is_among)) + 1, len(is_among)]
    spans = [(first, end) for first, end in itertools.pairwise(edges) if not is_among[first]]
    if len(spans) > 2:
        return f"{plan.table((~is_among).astype(np.int64))}[y]"
    return " || ".join(
        f"y < {end}" if first == 0 else f"y >= {first}" if end == len(is_among) else f"(y >= {first} && y < {end})"
        for first, end in spans
    )


def _segments(offsets: Array) -> list[Array]:
    """Stretches that are all fill, or that go in equal steps."""
    values, edges = np.maximum(offsets, -1).tolist(), [0]
    for position in range(1, len(values)):
        start, step = edges[-1], values[position] - values[position - 1]
        changes_pace = position - start > 1 and step != values[start + 1] - values[start]
        if changes_pace or (values[position] < 0) != (values[start] < 0):
            edges.append(position)
    return np.split(offsets, edges[1:])


def _shifted(step: Step, row: Index, column: Index) -> Step:
    if isinstance(step, Loop):
        return replace(step, body=tuple(_shifted(each, row, column) for each in step.body))
    return replace(step, row=step.row + row, column=step.column + column) if isinstance(step, Copy) else step
