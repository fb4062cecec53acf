"""Puts conversions at a model's edges, or takes them away. Later passes cancel them against what is inside."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from aotc.errors import InputError, unknown
from aotc.ir import Array, DType, Graph, GraphBuilder, Node, Quant, Tensor, TensorType
from aotc.ops.binary import Affine
from aotc.ops.conversion import Dequantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.rescaling import BYTES
from aotc.ops.softmax import Softmax
from aotc.ops.window import Layout
from aotc.passes.boundary.channels import find_layout
from aotc.passes.boundary.conversions import converted, stored_forms

_T = TypeVar("_T")


@dataclass(frozen=True)
class Wishes:
    """For the inputs, or for the outputs. Each is by name, or under "" for every tensor that it makes sense for."""

    layouts: Mapping[str, Layout] = field(default_factory=dict)
    dtypes: Mapping[str, DType] = field(default_factory=dict)
    # For inputs: the model sees `(pixel - mean) / deviation`, with one of each for all channels or for each.
    means: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    deviations: Mapping[str, tuple[float, ...]] = field(default_factory=dict)

    def check_names(self, kind: str, names: list[str]) -> None:
        for name in (*self.layouts, *self.dtypes, *self.means, *self.deviations):
            if name and name not in names:
                raise unknown(kind, name, names)


def adapt_boundary(graph: Graph, inputs: Wishes, outputs: Wishes, assumed: Layout = Layout.NHWC) -> Graph:
    """`assumed` is the layout of a tensor about which the model's layers tell nothing."""
    if inputs == outputs == Wishes():
        return graph
    inputs.check_names("input", [tensor.name for tensor in graph.inputs])
    outputs.check_names("output", list(graph.outputs))
    builder = GraphBuilder()
    replacements: dict[Tensor, Tensor] = {}
    for tensor in graph.inputs:
        builder.origins = (tensor.name,)
        replacements |= _Input(graph, builder, tensor, inputs, find_layout(graph, tensor, assumed)).replacements()

    def current(tensor: Tensor) -> Tensor:
        return replacements.get(tensor, tensor)

    for node in graph.nodes:
        if node.outputs[0] not in replacements:
            builder.append(replace(node, inputs=tuple(map(current, node.inputs))))
    results = {}
    for name, tensor in graph.outputs.items():
        builder.origins = graph.producers[tensor].origins if tensor in graph.producers else ()
        result = _output_of_type(builder, name, current(tensor), outputs)
        old = find_layout(graph, tensor, assumed)
        new = _new_layout("output", name, old, outputs)
        results[name] = _transposed(builder, result, old, new)
    states = [replace(state, next=current(state.next)) for state in graph.states]
    adapted = builder.finish(results, states, graph.labels)
    _check_something_is_integer("input", inputs, adapted.inputs)
    _check_something_is_integer("output", outputs, tuple(adapted.outputs.values()))
    return adapted.without_dead_nodes()


def _wish(wishes: Mapping[str, _T], name: str) -> _T | None:
    return wishes.get(name, wishes.get(""))


def _new_layout(kind: str, name: str, old: Layout | None, wishes: Wishes) -> Layout | None:
    if old is None and name in wishes.layouts:
        raise InputError(
            f"The {kind} {name!r} has no channel axis, and so no layout. Leave --{kind}-layout out for it."
        )
    return old and (_wish(wishes.layouts, name) or old)


def _transposed(builder: GraphBuilder, x: Tensor, old: Layout | None, new: Layout | None) -> Tensor:
    if not old or not new or old is new:
        return x
    return builder.add(Transpose(permutation=old.permutation_to(new, x.type.rank)), x, name=x.name)


def _with_dtype(type: TensorType, dtype: DType) -> TensorType:
    """The other 8-bit type for the same real numbers."""
    point = type.zero_point + dtype.limits[0] - type.dtype.limits[0]
    return TensorType(type.shape, dtype, Quant.per_tensor(type.scale, point))


def _cannot_have(kind: str, name: str, type: TensorType, dtype: DType) -> InputError:
    cure = " To feed it pixels, add --input-mean and --input-std." if kind == "input" and dtype in BYTES else ""
    return InputError(f"The {kind} {name!r} is {type}, and the model has no 8-bit form of it to give as {dtype}.{cure}")


def _check_something_is_integer(kind: str, wishes: Wishes, tensors: tuple[Tensor, ...]) -> None:
    """A type for all tensors skips those that cannot have it, but must not come to nothing."""
    dtype = wishes.dtypes.get("")
    if dtype and len(wishes.dtypes) == 1 and tensors and all(tensor.type.dtype is not dtype for tensor in tensors):
        raise _cannot_have(kind, tensors[0].name, tensors[0].type, dtype)


@dataclass
class _Input:
    graph: Graph
    builder: GraphBuilder
    old: Tensor
    wishes: Wishes
    layout: Layout | None

    def replacements(self) -> dict[Tensor, Tensor]:
        """Declares the new input. Returns what takes the place of the old one, or of its quantized forms."""
        name, wishes = self.old.name, self.wishes
        inner = stored_forms(self.graph, self.old)
        form, dtype = inner[0].type, _wish(wishes.dtypes, name)
        is_named = name in (*wishes.means, *wishes.deviations)
        if (is_named or self.layout or len(self.graph.inputs) == 1) and (normalization := self._normalization()):
            return dict.fromkeys(inner, self._from_pixels(dtype or DType.UINT8, form, *normalization))
        if dtype is None or dtype is self.old.type.dtype:
            return {self.old: self._declare(self.old.type)}
        if dtype is DType.FLOAT32 and form.is_per_tensor and form.dtype.size <= 2:
            return {self.old: converted(self.builder, self._declare(TensorType(form.shape, dtype)), form)}
        if dtype in BYTES and form.dtype in BYTES and form.is_per_tensor:
            return dict.fromkeys(inner, converted(self.builder, self._declare(_with_dtype(form, dtype)), form))
        if name in wishes.dtypes:
            raise _cannot_have("input", name, self.old.type, dtype)
        return {self.old: self._declare(self.old.type)}

    def _declare(self, type: TensorType) -> Tensor:
        """The new input, as the model's own layers want it laid out."""
        new = _new_layout("input", self.old.name, self.layout, self.wishes)
        if self.layout and new:
            type = type.with_shape([type.shape[axis] for axis in self.layout.permutation_to(new, type.rank)])
        return _transposed(self.builder, self.builder.input(self.old.name, type), new, self.layout)

    def _normalization(self) -> tuple[Array, Array] | None:
        """Gains and offsets that broadcast against the old input."""
        name, shape = self.old.name, self.old.shape
        means, deviations = _wish(self.wishes.means, name), _wish(self.wishes.deviations, name)
        if not (means or deviations):
            return None
        axis = self.layout.channel_axis(len(shape)) if self.layout else len(shape) - 1
        channels = shape[axis] if shape else 1
        if not {len(each) for each in (means, deviations) if each} <= {1, channels} or min(deviations or [1]) <= 0:
            raise InputError(
                f"The input {name!r} has {channels} channel(s). Give one mean and one positive deviation for all "
                "of them, or for each."
            )
        mean, deviation = (
            np.reshape(each, (-1, *[1] * (len(shape) - 1 - axis))) for each in (means or 0, deviations or 1)
        )
        return 1 / deviation, -mean / deviation

    def _from_pixels(self, dtype: DType, wanted: TensorType, gains: Array, offsets: Array) -> Tensor:
        """A pixel of 0 to 255 is stored as it is in uint8, and less 128 in int8."""
        is_float = dtype is DType.FLOAT32
        x = self._declare(TensorType(wanted.shape, dtype, None if is_float else Quant.per_tensor(1, dtype.limits[0])))
        if not is_float and wanted.is_per_tensor:
            op, *constants = Affine.between(x.type, wanted, gains, offsets)
            return self.builder.add(op, x, *map(Tensor.constant, ("gains", "offsets"), constants), name=x.name)
        if not (wanted.is_per_tensor or wanted.dtype is DType.FLOAT32):
            raise InputError(f"The input {x.name!r} is plain {wanted.dtype}, so it cannot take a mean or a deviation.")
        x = converted(self.builder, x, TensorType(x.shape, DType.FLOAT32))
        for operation, constant in ((Operation.MUL, gains), (Operation.ADD, offsets)):
            operand = Tensor.constant(str(operation), constant.astype(np.float32))
            x = self.builder.add(Arithmetic(operation=operation), x, operand, name=x.name)
        return converted(self.builder, x, wanted)


def _output_of_type(builder: GraphBuilder, name: str, x: Tensor, wishes: Wishes) -> Tensor:
    dtype = _wish(wishes.dtypes, name)
    if dtype is None or dtype is x.type.dtype:
        return x
    if dtype is DType.FLOAT32 and x.type.quant:
        return converted(builder, x, TensorType(x.shape, dtype))
    if dtype in BYTES and (stored := _in_bytes(builder, x)):
        return converted(builder, stored, _with_dtype(stored.type, dtype))
    if name in wishes.dtypes:
        raise _cannot_have("output", name, x.type, dtype)
    return x


def _in_bytes(builder: GraphBuilder, x: Tensor) -> Tensor | None:
    """The 8-bit tensor that a result is, or is dequantized from. Probabilities get 256 steps."""
    node: Node | None = builder.producers.get(x)
    if x.type.dtype in BYTES:
        return x if x.type.is_per_tensor else None
    if node and type(node.op) is Softmax and node.op.rounding is Rounding.EVEN:
        op = replace(node.op, dtype=DType.INT8, scale=1 / 256, zero_point=-128)
        return builder.add(op, *node.inputs, name=x.name, origins=node.origins)
    if node and type(node.op) in (Dequantize, Reshape, Transpose) and (stored := _in_bytes(builder, node.inputs[0])):
        return stored if type(node.op) is Dequantize else builder.add(node.op, stored, name=x.name)
    return None
