"""Nodes whose inputs are all constants, as in shape arithmetic. ONNX's own reference evaluates them."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto, NodeProto

from aotc.frontend.budget import BudgetedBuilder
from aotc.ir import Array

_BROADCASTING = frozenset(
    "Add And Clip Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Pow Sub Where Xor".split()  # noqa: SIM905
)
_NO_LARGER = frozenset(
    """Abs Cast CastLike Ceil CumSum Exp Flatten Floor GatherElements Log Neg Not QuantizeLinear Reciprocal ReduceL2
    ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round ScatterND Slice Split Sqrt Squeeze Transpose Trilu
    Unsqueeze""".split()  # noqa: SIM905
)
FOLDABLE = _BROADCASTING | _NO_LARGER | {"Concat", "Expand", "Gather", "Range", "Tile"}


def fold(builder: BudgetedBuilder, node: NodeProto, opset: int, operands: Sequence[Array | None]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to load, and many models have nothing to fold

    feeds = {name: data for name, data in zip(node.input, operands, strict=True) if data is not None}
    given = [data for data in operands if data is not None]
    element_bytes = 8 if node.op_type.startswith("Cast") else max(each.itemsize for each in given)
    builder.allow_constant(_elements(node, given), element_bytes, max(each.size for each in given))
    if node.op_type in ("Squeeze", "Unsqueeze"):  # the evaluator fails on the older form, with axes as an attribute
        axes = tuple(map(int, given[1].ravel() if given[1:] else _attribute(node, "axes").ints))
        return [np.squeeze(given[0], axes or None) if node.op_type == "Squeeze" else np.expand_dims(given[0], axes)]
    if node.op_type == "QuantizeLinear":
        opset = max(opset, 19)  # the evaluator's older versions are missing, and meant the same
    try:
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)))
    except (RuntimeError, TypeError, AssertionError, AttributeError, LookupError) as error:
        raise ValueError(str(error)) from None


def _attribute(node: NodeProto, name: str) -> AttributeProto:
    return next((each for each in node.attribute if each.name == name), AttributeProto())


def _elements(node: NodeProto, operands: list[Array]) -> int:
    """At least as many as the result has."""
    x = operands[0]
    match node.op_type:
        case "Range":
            start, limit, step = (float(each.item()) for each in operands)
            return max(math.ceil((limit - start) / step), 0)
        case "Expand":
            return math.prod(np.broadcast_shapes(x.shape, tuple(map(int, operands[1].ravel()))))
        case "Tile":
            return math.prod((max(int(count), 1) for count in operands[1].ravel()), start=x.size)
        case "Concat":
            return sum(each.size for each in operands)
        case "Gather":
            return x.size // max(x.shape[_attribute(node, "axis").i], 1) * operands[1].size
        case code if code in _BROADCASTING:
            return math.prod(np.broadcast_shapes(*(each.shape for each in operands)))
    return max(each.size for each in operands)
