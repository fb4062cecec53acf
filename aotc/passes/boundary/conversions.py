"""The same real numbers in another type, as a model's edges need them."""

from aotc.ir import DType, Graph, GraphBuilder, Tensor, TensorType
from aotc.ops.conversion import Dequantize, Quantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.tail import Requantize


def holds_reals(type: TensorType) -> bool:
    """Whether it can be `converted` to and from any other type that does."""
    return type.dtype is DType.FLOAT32 or (type.is_per_tensor and type.dtype.size <= 2)


def converted(builder: GraphBuilder, x: Tensor, type: TensorType) -> Tensor:
    if x.type == type:
        return x
    if type.dtype is DType.FLOAT32:
        return builder.add(Dequantize(), x, name=x.name)
    kind = Quantize if x.type.dtype is DType.FLOAT32 else Requantize
    op = kind(scale=type.scale, zero_point=type.zero_point, dtype=type.dtype, rounding=Rounding.EVEN)
    return builder.add(op, x, name=x.name)


def stored_forms(graph: Graph, source: Tensor) -> list[Tensor]:
    """What the layers really read of an input: its quantized forms if it has no other use and they agree, or itself."""
    readers = [node for node in graph.nodes if source in node.inputs]
    is_only_quantized = source not in graph.results and all(type(node.op) is Quantize for node in readers)
    if is_only_quantized and len({node.output.type for node in readers}) == 1:
        return [node.output for node in readers]
    return [source]
