"""What calibration decides on: layers, each of which has a precision, and groups of tensors that share a scale.

A layer's precision is that of what it reads: its inputs and its weights. It writes whatever its readers take.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from aotc.ir import DType, Node, Tensor
from aotc.ops.cells import Cell
from aotc.ops.softmax import Softmax
from aotc.quantize.calibration.floats import has_float_weights


class Precision(StrEnum):
    """From the cheapest to the finest."""

    INT4 = "int4"  # weights, with activations of 8 bits
    INT8 = "int8"
    INT16 = "int16"  # activations, with weights of 8 bits
    FLOAT32 = "float32"

    @property
    def activations(self) -> DType:
        return DType.INT8 if self is Precision.INT4 else DType(self.value)

    @property
    def weights(self) -> DType:
        return DType.INT8 if self is Precision.INT16 else DType(self.value)


@dataclass(eq=False)
class Layer:
    nodes: list[Node]
    reads: list[Tensor]  # its float inputs
    fixed: Precision | None = None  # if it can have no other
    edge: str = ""  # "input" or "output", if it computes nothing and stands for the rounding there
    is_table: bool = False  # a function of one element
    usual: Precision = Precision.INT8  # unless the user or the goal asks for another
    repeats: int = 1  # in one run, as the loops around it have it

    @property
    def name(self) -> str:
        return self.nodes[0].source_names[0]

    @property
    def operator(self) -> str:
        op = self.nodes[0].op
        return self.edge or str(getattr(op, "function", getattr(op, "operation", op.name)))

    @property
    def multiplications(self) -> int:
        return self.repeats * sum(node.multiplications for node in self.nodes)

    @property
    def has_weights(self) -> bool:
        return has_float_weights(self.nodes[0])

    @property
    def gives_floats(self) -> bool:
        """Whether that costs it no more than giving integers."""
        return self.is_table or self.edge == "input" or type(self.nodes[0].op) is Softmax

    @property
    def is_cell(self) -> bool:
        return isinstance(self.nodes[0].op, Cell)

    def nearest(self, precision: Precision) -> Precision:
        """Of those that it can have."""
        least = Precision.INT4 if self.has_weights else Precision.INT16 if self.is_cell else Precision.INT8
        return max(precision, least, key=list(Precision).index)


Precisions = Mapping[Layer, Precision]


@dataclass(eq=False)
class Group:
    """Tensors that are moved or picked from each other, and so are quantized alike."""

    tensors: list[Tensor]
    writers: list[Layer] = field(default_factory=list)
    readers: list[Layer] = field(default_factory=list)
    powers: range | None = None  # of two, one of which a cell needs as their scale
