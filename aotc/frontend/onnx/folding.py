"""Nodes whose inputs are all constants, as in shape arithmetic. ONNX's own reference evaluates them."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from aotc.errors import InputError
from aotc.ir import Array
from aotc.ir.types import MAX_ELEMENTS

# All give results no larger than their operands allow, or are held to that in `_largest_result`.
FOLDABLE = frozenset(
    """Abs Add And Cast CastLike Ceil Clip Concat Div Equal Exp Expand Flatten Floor Gather Greater GreaterOrEqual Less
    LessOrEqual Log Max Min Mod Mul Neg Not Or Pow QuantizeLinear Range Reciprocal ReduceMax ReduceMin ReduceProd
    ReduceSum Reshape Round ScatterND Slice Split Sqrt Squeeze Sub Tile Transpose Unsqueeze Where""".split()  # noqa: SIM905
)


def fold(node: NodeProto, opset: int, operands: Sequence[Array | None]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator  # slow to load, and many models have nothing to fold

    feeds = {name: data for name, data in zip(node.input, operands, strict=True) if data is not None}
    if _largest_result(node.op_type, [data for data in operands if data is not None]) > MAX_ELEMENTS:
        raise InputError(f"It makes a constant of more than {MAX_ELEMENTS:,} elements.")
    if node.op_type == "QuantizeLinear":
        opset = max(opset, 19)  # the evaluator's older versions are missing, and meant the same
    try:
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)))
    except (RuntimeError, TypeError, AssertionError, AttributeError, LookupError) as error:
        raise ValueError(str(error)) from None


def _largest_result(op_type: str, operands: list[Array]) -> float:
    if op_type == "Range":
        start, limit, step = (float(each.item()) for each in operands)
        return (limit - start) / step
    if op_type in ("Expand", "Tile"):
        return math.prod(operands[1].ravel().tolist(), start=operands[0].size if op_type == "Tile" else 1)
    return max((each.size for each in operands), default=0)
