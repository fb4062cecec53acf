"""The intermediate representation: typed tensors, immutable graphs, and the interface of an operator."""

from aotc.ir.claims import Crop, ElementCost, Permutation, Reach, Reaches, Relayout
from aotc.ir.graph import Graph, GraphBuilder, Labels, Node, State, Tensor
from aotc.ir.op import InvalidOperandsError, Op, operators, requires
from aotc.ir.rows import RowSpans, row_count
from aotc.ir.types import Array, DType, Quant, Range, Shape, TensorType, Value, squeezed
from aotc.ir.verify import InvalidGraphError, verify

__all__ = [
    "Array",
    "Crop",
    "DType",
    "ElementCost",
    "Graph",
    "GraphBuilder",
    "InvalidGraphError",
    "InvalidOperandsError",
    "Labels",
    "Node",
    "Op",
    "Permutation",
    "Quant",
    "Range",
    "Reach",
    "Reaches",
    "Relayout",
    "RowSpans",
    "Shape",
    "State",
    "Tensor",
    "TensorType",
    "Value",
    "operators",
    "requires",
    "row_count",
    "squeezed",
    "verify",
]
