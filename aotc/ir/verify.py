"""The verifier, which every frontend's and every pass's result goes through."""

from aotc.errors import InputError
from aotc.ir.graph import Graph, Node, Tensor
from aotc.ir.types import Array, DType


class InvalidGraphError(InputError):
    """A graph breaks a rule of the IR."""


def verify(graph: Graph) -> None:
    if not graph.outputs:
        raise InvalidGraphError("The model has no outputs.")
    if len({tensor.name for tensor in graph.inputs}) != len(graph.inputs):
        raise InvalidGraphError("Two of the model's inputs have the same name. Rename one.")
    _check_flow(graph)


def _check_flow(graph: Graph) -> None:
    """A body sees nothing of the graph around it."""
    defined: set[Tensor] = set()
    _define(graph.sources, defined)
    for node in graph.nodes:
        _check_readable(node.inputs, defined)
        for body in node.op.bodies:
            _check_flow(body)
        _check_types(node)
        _define(node.outputs, defined)
    _check_readable(graph.results, defined)
    for state in graph.states:
        _check_contents(state.current, state.initial)
        if state.next.type != state.current.type:
            raise InvalidGraphError(f"The state {state.current.name!r} changes its type from one run to the next.")


def _define(tensors: tuple[Tensor, ...], defined: set[Tensor]) -> None:
    for tensor in tensors:
        if tensor in defined or tensor.is_constant:
            raise InvalidGraphError(f"The tensor {tensor.name!r} is defined twice.")
        defined.add(tensor)


def _check_readable(tensors: tuple[Tensor, ...], defined: set[Tensor]) -> None:
    for tensor in tensors:
        if tensor.data is not None:
            _check_contents(tensor, tensor.data)
        elif tensor not in defined:
            raise InvalidGraphError(f"The tensor {tensor.name!r} is read before anything computes it.")


def _check_contents(tensor: Tensor, data: Array) -> None:
    dtype = tensor.type.dtype
    fits = dtype is not DType.INT4 or dtype.limits[0] <= data.min() <= data.max() <= dtype.limits[1]
    if data.shape != tensor.shape or data.dtype != dtype.numpy or not fits:
        raise InvalidGraphError(f"The contents of {tensor.name!r} are not {tensor.type}.")


def _check_types(node: Node) -> None:
    try:
        inferred = node.op.output_types(*node.input_types)
    except InputError as error:
        raise InvalidGraphError(f"Layer {node.label!r}: {error}") from None
    if inferred != tuple(tensor.type for tensor in node.outputs):
        raise InvalidGraphError(f"Layer {node.label!r} gives {', '.join(map(str, inferred))}, not what it declares.")
