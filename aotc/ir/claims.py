"""What an operator tells the passes about itself. Each default claims nothing, and so is safe for any operator."""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

from aotc.ir.rows import RowSpans
from aotc.ir.types import Array, Range, TensorType

if TYPE_CHECKING:
    from aotc.ir.op import Op

Permutation = tuple[int, ...]


@dataclass(frozen=True)
class Relayout:
    """`op`, given inputs transposed by `inputs`, gives the old outputs transposed by `outputs`.

    A permutation is as in `numpy.transpose`; None leaves that tensor as it is. An input of lower rank than its
    permutation first gains leading axes of length 1, as in broadcasting.
    """

    op: "Op"
    inputs: tuple[Permutation | None, ...]
    outputs: tuple[Permutation | None, ...]


@dataclass(frozen=True)
class Reach:
    """Index y along an axis of the output reads `extent` indices of an operand's `axis`, from `start + y * stride`.

    Indices outside the operand are padding.
    """

    axis: int
    extent: int = 1
    stride: int = 1
    start: int = 0
    least_inside: int = 1  # how many indices at an edge of the operand it takes to know the padding there

    def read_by(self, indices: range) -> range:
        return range(self.start + indices.start * self.stride, self.start + indices[-1] * self.stride + self.extent)


# For each operand. None is one that every index reads whole.
Reaches = tuple[Reach | None, ...]


class Crop(NamedTuple):
    """A stretch of `length` indices along an `axis` of the output, and how much of what it reads is padding."""

    axis: int
    length: int
    padding: tuple[int, int]


class ElementCost(IntEnum):
    """Of an elementwise operator, beside that of looking its result up in a table."""

    FREE = auto()  # part of the kernel before, or a view
    LOOKUP = auto()
    ARITHMETIC = auto()
    LIBRARY_CALL = auto()


class Claims:
    """The base of `Op`. Methods take one argument for each operand."""

    # Each output element depends only on the operands' elements at its own position, after broadcasting.
    elementwise: ClassVar[bool] = False
    element_cost: ClassVar[ElementCost] = ElementCost.ARITHMETIC
    # It reads quantized operands as the real numbers that they stand for, so that uint8 can become int8.
    means_real_numbers: ClassVar[bool] = False
    # It only moves, converts or looks up elements.
    avoids_arithmetic: ClassVar[bool] = False
    # It copies or averages stored values, so that a converter must give its input and its output one scale.
    carries_stored_values: ClassVar[bool] = False
    # It has so few different results that its kernels can look up any bytes that are made of one.
    has_few_results: ClassVar[bool] = False
    # Its kernels are plain copies or views, with no place for an activation.
    is_plain_copy: ClassVar[bool] = False
    # Its second operand holds filters along the first axis, each of which gives one channel of sums.
    has_filters: ClassVar[bool] = False
    # It slides a window over each image of a batch on its own.
    slides_window: ClassVar[bool] = False
    # The last axis of its output holds the channels: always, or if its second operand is a constant matrix.
    puts_channels_last: ClassVar[bool] = False
    multiplies_matrices: ClassVar[bool] = False

    def rows_needed(self, *operands: Any, **_: Any) -> tuple[RowSpans, ...] | None:
        """From operand types, the rows of each operand that each output row reads; None takes whole tensors."""
        return None

    def reach_along(self, *arguments: Any, **_: Any) -> Reaches | None:
        """From an axis of the output and the operand types, what each index reads, if all are computed alike."""
        axis, *operands = arguments
        if not self.elementwise:
            return None
        own_axes = ((x, axis + x.rank - max(each.rank for each in operands)) for x in operands)
        return tuple(Reach(own) if own >= 0 and x.shape[own] > 1 else None for x, own in own_axes)

    def cropped(self, *arguments: Any, **_: Any) -> "Op":
        """From a `Crop` and the operand types, what computes that stretch from only the indices that it reaches."""
        return cast("Op", self)

    def value_range(self, *operands: Any, **_: Any) -> Range | None:
        """From operand `Range`s, bounds on the output; None if its type is all that is known."""
        return None

    def is_exact(self, *operands: Any, **_: Any) -> bool:
        """From operand types, whether kernels equal the reference bit for bit. If not, it has a `rounding_error`."""
        return True

    def rounding_error(self, *operands: Any, **_: Any) -> Array | tuple[Array, ...]:
        """From operand `Value`s, how far a kernel may be from each element of the reference. NaN allows anything."""
        raise NotImplementedError

    def relayout(self, *arguments: Any, **_: Any) -> Relayout | None:
        """From a permutation and the operand types, the form of this operator whose first operand is so transposed.

        None if there is no such form.
        """
        return None

    def operand_orders(self, *operands: Any, **_: Any) -> tuple[Relayout, ...]:
        """From operand types, the forms that give the output as it is from operands in other orders, and itself."""
        return ()

    def source_axes(self, rank: int) -> Permutation | None:
        """For each axis of the output, the operands' axis that it carries on; None if axes lose their identity."""
        return tuple(range(rank)) if self.elementwise else None

    def along_time(self, *operands: Any, **_: Any) -> "Op | None":
        """From the operand types for a result of `[batch, 1, time, channels]`, what does the same without axis 1."""
        return cast("Op", self) if self.elementwise else None

    def along_one_row(self, *operands: Any, **_: Any) -> "Op | None":
        """From operand types, what does the same once all that have the result's rank gain an axis 1 of length 1.

        Under a window of two axes, an image's rows are instead joined end to end. For a reduction to one row, it is
        the input's rank that counts.
        """
        return cast("Op", self) if self.elementwise else None

    def along_last_axis(self, *operands: Any, **_: Any) -> "Op | None":
        """From operand types, what does the same at any rank, if each vector of the last axis is computed alone."""
        return cast("Op", self) if self.elementwise else None

    def separates_channels(self, *operands: Any, **_: Any) -> bool:
        """From operand types, whether each index of the output's last axis comes from that of the operands' alone."""
        return self.elementwise

    def filters_last_axis(self) -> bool:
        """Whether its filters weigh groups of the input's last axis by their own, and give the output's last axis."""
        return False

    def reads_padding(self) -> bool:
        """Whether its filters also weigh zeros beyond the input's edges."""
        return False

    def bias_axis(self, x: TensorType) -> int | None:
        """The axis along which it adds its second operand, if all else that it does is to make the scale finer."""
        return None

    def clamps_to(self, x: TensorType) -> tuple[float, float] | None:
        """The bounds to which it limits the stored values, if that is all that it does."""
        return None

    def lowered_attributes(self, offset: int) -> dict[str, Any]:
        """The attributes that change, besides a zero point, when unsigned stored values are lowered by `offset`."""
        return {}
