"""Computes in int8 what a model computes in uint8, so that kernels need only be written once."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, Graph, Node, Op, Tensor, TensorType
from aotc.ops.tail import Requantize
from aotc.passes.rewrite import Rewriter, rewrite

_OFFSET = 128


def make_signed(graph: Graph) -> Graph:
    """Lowers quantized uint8 values and their zero points by 128. The model's inputs and outputs keep their types."""
    signed_twins: dict[Tensor, Tensor] = {}

    def signed(rewriter: Rewriter, tensor: Tensor) -> Tensor:
        if _is_unsigned(tensor.type) and tensor not in signed_twins:
            type = _signed_type(tensor.type)
            if tensor.data is None:
                signed_twins[tensor] = rewriter.add(_conversion_to(type), tensor, name=tensor.name)
            else:
                signed_twins[tensor] = Tensor(tensor.name, type, np.asarray(tensor.data ^ _OFFSET).view(np.int8))
        return signed_twins.get(tensor, tensor)

    def convert(rewriter: Rewriter, node: Node) -> Tensor | None:
        if not (twin := _twin(node)):
            return None
        operands = [signed(rewriter, tensor) for tensor in node.inputs]
        only_changes_sign = type(twin) is Requantize and operands[0].type == _signed_type(node.output.type)
        result = operands[0] if only_changes_sign else rewriter.add(twin, *operands, name=node.output.name)
        if not _is_unsigned(node.output.type):
            return result
        unsigned = rewriter.add(_conversion_to(node.output.type), result, name=node.output.name)
        signed_twins[unsigned] = result
        return unsigned

    return rewrite(graph, convert)


def _is_unsigned(type: TensorType) -> bool:
    return type.dtype is DType.UINT8 and type.quant is not None


def _signed_type(type: TensorType) -> TensorType:
    if not (_is_unsigned(type) and type.quant):
        return type
    quant = replace(type.quant, zero_points=tuple(point - _OFFSET for point in type.quant.zero_points))
    return TensorType(type.shape, DType.INT8, quant)


def _conversion_to(type: TensorType) -> Requantize:
    return Requantize(scale=type.scale, zero_point=type.zero_point, dtype=type.dtype)


def _twin(node: Node) -> Op | None:
    """The operator that gives the same real numbers from and to int8, if the node has any uint8 and there is one."""
    op, types = node.op, [tensor.type for tensor in (*node.inputs, *node.outputs)]
    varying = [tensor.type for tensor in (*node.inputs, *node.outputs) if not tensor.is_constant]
    has_twin = op.means_real_numbers and len(node.outputs) == 1
    if (
        not has_twin
        or not any(map(_is_unsigned, types))
        or any(_is_unsigned(t) and not t.is_per_tensor for t in varying)
    ):
        return None
    changes: dict[str, Any] = {}
    if _is_unsigned(node.output.type):
        values = {field.name: getattr(op, field.name) for field in fields(op)}
        changes = op.lowered_attributes(_OFFSET)
        changes |= {"zero_point": values["zero_point"] - _OFFSET} if values.get("scale") is not None else {}
        changes |= {"dtype": DType.INT8} if values.get("dtype") is DType.UINT8 else {}
    twin = replace(op, **changes)
    try:
        is_faithful = twin.output_type(*map(_signed_type, node.input_types)) == _signed_type(node.output.type)
    except InputError:
        return None
    return twin if is_faithful else None
