"""What a kernel is given, and what it promises."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeGuard, TypeVar, cast

from aotc.asm import InstructionSet
from aotc.ir import DType, Node, Op, RowSpans, Tensor
from aotc.kernels.code import Call
from aotc.ops.fused import unfuse
from aotc.ops.ranges import Ranges, output_range
from aotc.ops.tail import Clamp, Relu

_T = TypeVar("_T")
_Op = TypeVar("_Op", bound=Op)
Operators = tuple[type[Op], ...]


class NotApplicableError(Exception):
    """A kernel cannot compute a node. The message is the condition that the node does not meet, as a sentence."""


class OtherOperatorError(NotApplicableError):
    """The kernel is for another kind of node altogether."""


def require(condition: object, sentence: str) -> None:
    if not condition:
        raise NotApplicableError(sentence)


def required(value: _T | None, sentence: str) -> _T:
    """`require`, for a value that is then known not to be None."""
    if value is None:
        raise NotApplicableError(sentence)
    return value


def is_one_of(op: Op, *kinds: type[_Op]) -> TypeGuard[_Op]:
    """How a kernel recognises an operator. A subclass may compute anything, so it does not pass for its parent."""
    return type(op) in kinds


def _either(kinds: Operators) -> str:
    return " or ".join(kind.__name__ for kind in kinds)


@dataclass(frozen=True, eq=False)
class Job:
    """A node to compute, and what is known of its values."""

    node: Node
    ranges: Ranges
    weight_dtype: DType | None = None  # in which to store its weights, if not as the model has them
    joins_groups: bool = False  # whether each filter is to read all channels, with zeros for those of other groups
    runs: int = 1  # in one inference, as the loops around it have it
    contiguous: Container[Tensor] = ()  # tensors whose rows follow each other in any plan
    _analyses: dict[Callable[["Job"], Any], Any] = field(default_factory=dict, init=False)

    @cached_property
    def stages(self) -> list[Node]:
        """The node, unfused. `ranges` then covers what passes between the stages too."""
        stages = unfuse(self.node)
        for stage in stages[:-1]:
            self.ranges[stage.output] = output_range(stage.op, *(self.ranges[tensor] for tensor in stage.inputs))
        return stages

    def sole_op(self, *kinds: type[_Op]) -> _Op:
        """The node's operator, which must be one of these and not fused."""
        if is_one_of(self.node.op, *kinds):
            return self.node.op
        raise OtherOperatorError(f"The node is a lone {_either(kinds)}.")

    def shared(self, analysis: Callable[["Job"], _T]) -> _T:
        """The result of an analysis that many kernels start from, computed once."""
        if analysis not in self._analyses:
            self._analyses[analysis] = analysis(self)
        return cast(_T, self._analyses[analysis])


class Stages:
    """Reads a job's stages from the front."""

    def __init__(self, job: Job) -> None:
        self._left = list(job.stages)

    def take_any(self) -> Node | None:
        return self._left.pop(0) if self._left else None

    def take(self, *kinds: type[_Op]) -> tuple[_Op, Node] | None:
        """The next stage, if it is one of these."""
        if self._left and is_one_of(op := self._left[0].op, *kinds):
            return op, self._left.pop(0)
        return None

    def expect(self, *kinds: type[_Op]) -> tuple[_Op, Node]:
        if stage := self.take(*kinds):
            return stage
        raise OtherOperatorError(f"The node has a {_either(kinds)}.")

    def take_clamps(self, of: Tensor) -> tuple[int, int]:
        """The bounds that any clamping stages next leave on an integer tensor."""
        require(of.type.dtype is not DType.FLOAT32, "The result is of an integer type.")
        low, high = self._narrowed(of, *of.type.dtype.limits)
        return int(low), int(high)

    def take_float_clamps(self, of: Tensor) -> tuple[float, float]:
        """Likewise on a float tensor. They are infinite where there is none."""
        low, high = self._narrowed(of, -math.inf, math.inf)
        return float(low), float(high)

    def _narrowed(self, of: Tensor, low: float, high: float) -> tuple[float, float]:
        while stage := self.take(Clamp, Relu):
            floor, ceiling = stage[0].bounds(of.type)
            low, high = (min(max(bound, floor), ceiling) for bound in (low, high))
        return low, high

    def expect_end(self) -> None:
        if self._left:
            raise NotApplicableError(f"No {self._left[0].op.name} is fused into the node.")


class Traversal(Enum):
    """What the `first` and `end` of a call count."""

    # Rows of the output. Each reads the rows that `rows_needed` gives. Without that rule, WHOLE applies.
    OUTPUT_ROWS = auto()
    # Rows of the first input. Scratch is kept from one band to the next, and the output is whole after the last.
    INPUT_ROWS = auto()
    # A single call for all rows of the output, on contiguous tensors.
    WHOLE = auto()
    # Steps of a loop: a row of each sequence that it slices or stacks, and the whole of every other tensor.
    STEPS = auto()


class Kernel:
    """One way to compute one node. The constructor raises `NotApplicableError` if it cannot, and should be quick.

    The C function finds row y of an operand with `aotc_row(&tensors[i], y)`. It may assume nothing about where other
    rows are, unless every output row needs the whole operand, which is then contiguous. A row is aligned to 4 bytes
    if its length is a multiple of 4 (or else to 2 if that divides it), and to its element size. The function writes
    only its own rows and scratch, and reads nothing outside the aligned words that hold the rows that it needs.
    """

    computes: Operators = ()  # what its nodes start with, for `aotc ops`. The constructor has the last word.
    traversal: Traversal = Traversal.OUTPUT_ROWS
    scratch_bytes: int = 0  # aligned to 8, and holding anything at the start of a call
    # It writes nothing of row y + lead + 1 while it still has to read the inputs of row y, so that the output can
    # follow a dying input through memory. None promises nothing within a band. It may finish its rows in any order.
    lead: int | None = None
    in_place: tuple[Tensor, ...] = ()  # inputs that may have the same addresses as the output. Needs a lead of 0.
    updates: tuple[tuple[Tensor, Tensor], ...] = ()  # inputs, each with an output that a loop may put in its place
    finds_each_row: bool = False  # of its first operand, which then need not be contiguous even if it is needed whole
    row_multiple: int = 1  # bands of a multiple of this many rows waste no work. Any band must still be right.
    block_bytes: int = 0  # of further rows that it must have in RAM to be worth choosing
    instruction_set: str = ""  # of its assembly, if it has any
    isa: InstructionSet | None = None  # if it is a tile's
    parts: Sequence["Kernel"] | None = None  # that it calls in place of a function of its own
    least_cycles: float = 0  # a bound below those of all its rows, which is quick to know
    keeps_weights_apart: bool = False  # from what depends on the scales, so that layers can share them
    extra_flash_bytes: int = 0  # flash that it spends to gain speed, beyond the plain weights and small tables

    def __init__(self, job: Job) -> None:
        self.job = job

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def source(self) -> Any:
        """Where to read how it works."""
        return type(self)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        """The C function's `tensors`. Constants may be among them, and are then stored as they are."""
        return (*(tensor for tensor in self.job.node.inputs if not tensor.is_constant), *self.job.node.outputs)

    @property
    def rows_needed(self) -> Sequence[RowSpans] | None:
        """Of each input, by each row of the output. A kernel may read more than the operator's own."""
        return self.job.shared(_rows_needed)

    @property
    def sweeps(self) -> float:
        """How often it reads all its constants in the course of all its rows, which a cache may have to bear."""
        return 1

    @cached_property
    def emitted(self) -> Call:
        return self.emit()

    def cycles(self, rows: int) -> float:
        """An estimate for one call on so many rows, which decides between kernels and between band heights."""
        raise NotImplementedError

    def emit(self) -> Call:
        """Packs the constants and names the code. Without a cache to model, only the chosen kernels are asked."""
        raise NotImplementedError


def _rows_needed(job: Job) -> Sequence[RowSpans] | None:
    return job.node.op.rows_needed(*job.node.input_types)


# A Kernel subclass, or a `functools.partial` of one that fixes a tile. A module offers them as `KERNELS`.
KernelFactory = Callable[[Job], Kernel]
