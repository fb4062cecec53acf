"""What a converter works with: one TFLite operator, and the means to add its meaning to the graph."""

import copy
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from flatbuffers import flexbuffers
from tflite import ActivationFunctionType

from aotc.errors import InputError
from aotc.frontend.limits import MAX_COMPUTED_ELEMENTS, MAX_LOOP_DEPTH, MAX_NODES, check_count
from aotc.frontend.tflite.names import layer_name
from aotc.frontend.tflite.records import SCALE_OF_ZEROS, Model, Operator, StoredTensor
from aotc.frontend.tflite.variables import Variables
from aotc.ir import Array, DType, GraphBuilder, Op, Quant, Shape, Tensor, TensorType
from aotc.ops.conversion import Dequantize
from aotc.ops.movement import Reinterpret, Reshape
from aotc.ops.reference import apply
from aotc.ops.tail import Clamp
from aotc.problems import Problems, Warn

Convert = Callable[["Layer"], Tensor | Sequence[Tensor | None] | None]
_Convert = TypeVar("_Convert", bound=Convert)

_ACTIVATION_BOUNDS = {
    ActivationFunctionType.NONE: (-np.inf, np.inf),
    ActivationFunctionType.RELU: (0.0, np.inf),
    ActivationFunctionType.RELU6: (0.0, 6.0),
    ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
}


class UnknownValueError(InputError):
    """An operand has no value, or none when compiling where it must. An earlier layer's failure can cause that."""


@dataclass(frozen=True)
class Converter:
    convert: Convert
    ignored_options: frozenset[str]


_converters: dict[str, Converter] = {}


def converters() -> Mapping[str, Converter]:
    """Every converter defined so far, by operator code."""
    return _converters


def converts(*codes: str, ignoring: Sequence[str] = ()) -> Callable[[_Convert], _Convert]:
    """Registers a converter for these operators.

    It returns the tensor for each of the operator's outputs, or None if that is empty or is no tensor. An option that
    is set is an error unless the converter reads it, or names it in `ignoring` as having no effect.
    """

    def register(convert: _Convert) -> _Convert:
        _converters.update(dict.fromkeys(codes, Converter(convert, frozenset(ignoring))))
        return convert

    return register


class Context:
    """The graph so far, and the tensor in it that each stored tensor has become."""

    def __init__(self, model: Model, follows_litert: bool, warn: Warn) -> None:
        self.model, self.warn, self.problems = model, warn, Problems()
        self.follows_litert = follows_litert  # instead of TFLite Micro; `runtimes` says when
        self.builder = GraphBuilder()
        self.tensors: dict[StoredTensor, Tensor] = {}
        self.parts: dict[StoredTensor, Sequence[Tensor]] = {}  # of a complex one, the real and the imaginary
        self.variables = Variables()
        self.converted: list[Layer] = []
        self.runs: dict[Operator, int] = {}  # in one inference, of the operators in loops
        self._positions = {operator: position for position, operator in enumerate(model.operators)}
        self._spent = Counter[str]()
        self._depth, self._times = 0, 1

    def inner(self, steps: int = 1) -> "Context":
        """For a subgraph that runs so many times. It has tensors of its own, and shares the problems and the limits."""
        check_count("loops inside one another", self._depth + 1, MAX_LOOP_DEPTH)
        inner = copy.copy(self)
        inner.builder, inner.tensors, inner.converted = GraphBuilder(), {}, []
        inner._depth, inner._times = self._depth + 1, self._times * steps
        return inner

    def layer(self, operator: Operator) -> "Layer":
        """Of a subgraph, which many loops may share."""
        self._spend("operations", 1, MAX_NODES)
        self.runs[operator] = self._times
        return Layer(self, operator, layer_name(operator, self._positions[operator]))

    def reserve(self, elements: int) -> None:
        """Before making constants that the file does not hold."""
        self._spend("elements in constants that it computes", max(elements, 0), MAX_COMPUTED_ELEMENTS)

    def _spend(self, what: str, count: int, limit: int) -> None:
        self._spent[what] += count
        check_count(what, self._spent[what], limit)

    def tensor(self, stored: StoredTensor) -> Tensor:
        if stored in self.parts:
            raise InputError(
                f"The tensor {stored.name!r} is complex, and can only be reshaped or transposed. "
                "Take tf.abs, tf.math.real or tf.math.imag of it first."
            )
        if stored.is_variable:
            return self.variables.read(stored, stored.name, stored.type)
        if stored not in self.tensors:
            if not stored.is_constant:
                raise UnknownValueError(f"The tensor {stored.name!r} has no value. Export the model again.")
            if stored.sparsity:
                self.reserve(stored.type.elements)
            self.tensors[stored] = Tensor(stored.name, stored.type, stored.data)
        return self.tensors[stored]


class Layer:
    """One operator. Any `InputError` that its converter raises is reported with the layer's name."""

    def __init__(self, context: Context, operator: Operator, name: str, runs_once: bool = False) -> None:
        self.context, self.operator, self.name = context, operator, name
        self.runs_once = runs_once  # whether it belongs to the model's initialisation
        self.options_read: set[str] = set()

    @property
    def code(self) -> str:
        return self.operator.code

    @property
    def inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(len(self.operator.inputs))]

    def has_input(self, index: int) -> bool:
        return index < len(self.operator.inputs) and self.operator.inputs[index] is not None

    def stored_input(self, index: int) -> StoredTensor:
        stored = self.operator.inputs[index] if self.has_input(index) else None
        if stored is None:
            raise InputError(f"Its input {index} is missing. Export the model again.")
        return stored

    def input(self, index: int = 0) -> Tensor:
        return self.context.tensor(self.stored_input(index))

    def weights(self, index: int, x: Tensor) -> Tensor:
        """An input that `x` is multiplied by. For floats, a dynamic-range file's integers become their real numbers."""
        weights = self.input(index)
        if x.type.dtype is not DType.FLOAT32 or weights.data is None or not weights.type.dtype.is_integer:
            return weights
        quant = weights.type.quant or Quant.per_tensor(SCALE_OF_ZEROS if self.stored_input(index).scales else 1)
        symmetric = replace(quant, zero_points=(0,) * len(quant.scales))
        signed = weights.data.view(np.int8) if weights.type.dtype is DType.UINT8 else weights.data  # as old files mean
        return self.add(Dequantize(), Tensor.constant(weights.name, signed, symmetric))

    def constant(self, index: int) -> Array:
        """The values of an input that must be known when compiling, without its quantization."""
        stored = self.stored_input(index)
        data = stored.data if stored.contents and not stored.sparsity else self.input(index).data
        if data is None:
            raise UnknownValueError(f"Its input {index} is computed at run time, and must be a constant.")
        return data

    def integers(self, index: int) -> Shape:
        """A constant input such as a shape or a list of axes, flattened."""
        if (data := self.constant(index)).size and data.dtype.kind == "f":
            raise InputError(f"Its input {index} holds floats, and must hold whole numbers. Export the model again.")
        return tuple(map(int, data.ravel()))

    def integer(self, index: int) -> int:
        if len(values := self.integers(index)) != 1:
            raise InputError(f"Its input {index} must be a single number. Export the model again.")
        return values[0]

    def output(self, index: int = 0) -> StoredTensor:
        """What the file declares for an output. Use its `dtype` and `quant`; its shape can be wrong."""
        if index >= len(self.operator.outputs):
            raise InputError(f"Its output {index} is missing. Export the model again.")
        return self.operator.outputs[index]

    def output_quant(self, index: int = 0) -> Quant:
        """The single scale and zero point that an output must have."""
        output = self.output(index)
        if output.quant is None or output.quant.axis is not None:
            raise InputError(f"Its {output.dtype} output is not quantized with one scale.")
        return output.quant

    def misquantized(self, fault: str) -> None:
        """Warns of a fault in the file that the runtimes pass over, and that aotc therefore does too."""
        self.context.warn(
            f"Warning: the converter misquantized {self.name!r}. {fault}, here as in TFLite Micro. "
            "Check the model's accuracy."
        )

    def option(self, name: str) -> Any:
        """By its name in the schema. Without an options table, every option is 0."""
        self.options_read.add(name)
        return self.operator.options[name].value if name in self.operator.options else 0

    def custom_options(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of `names` that a custom operator's FlexBuffers map has. TensorFlow adds others, such as the types."""
        raw = self.operator.custom_options
        try:
            options = flexbuffers.GetRoot(raw).AsMap if raw else None
            present = {key.AsKey for key in options.Keys} if options else set()
            return {name: options[name].Value for name in names if name in present} if options else {}
        except (ValueError, TypeError, LookupError, RecursionError, struct.error):
            raise InputError("Its custom options are not a FlexBuffers map.") from None

    def custom_integers(self, *names: str) -> list[int]:
        """Options that a custom operator must have, each a whole number or a boolean."""
        options = self.custom_options(names)
        for name in names:
            if not isinstance(options.get(name), int):
                raise InputError(f"Its option {name} is missing, or is not a whole number. Export the model again.")
        return [int(options[name]) for name in names]

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        (only,) = self.add_node(op, *inputs)
        return only

    def add_node(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Constant inputs give constant outputs, so that shapes which the model computes are known."""
        types = op.output_types(*(tensor.type for tensor in inputs))
        if all(tensor.is_constant for tensor in inputs):
            self.context.reserve(sum(each.elements for each in types) - sum(each.type.elements for each in inputs))
            return tuple(Tensor(self.name, each.type, each.data) for each in apply(op, *(t.value for t in inputs)))
        return self.context.builder.add_node(op, inputs, [self.name] * len(types), origins=[self.name]).outputs

    def recall(self, what: str, type: TensorType, initial: int = 0) -> Tensor:
        """A state of the operator's own, which `keep` gives its next value."""
        self.context.variables.initial[self, what] = np.broadcast_to(np.array(initial, type.dtype.numpy), type.shape)
        return self.context.variables.read((self, what), f"{self.name}_{what}", type)

    def keep(self, what: str, value: Tensor) -> None:
        self.context.variables.write((self, what), value)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.add(Reshape(shape=tuple(shape)), x)

    def as_declared(self, x: Tensor, index: int = 0) -> Tensor:
        """The same stored values, with the quantization that the file declares for an output."""
        output = self.output(index)
        if output.element == "float16" and x.is_constant:
            return x
        if x.type.dtype is not output.dtype:
            raise InputError(f"It is not supported with a {output.dtype} output; it would give {x.type.dtype}.")
        if output.quant in (None, x.type.quant) or x.type.scales.size > 1:
            return x
        quant = self.output_quant(index)
        return self.add(Reinterpret(scale=quant.scale, zero_point=quant.zero_point), x)

    def activation_bounds(self) -> tuple[float, float]:
        """The real numbers between which the fused activation keeps the output."""
        activation = self.option("fused_activation_function")
        if activation not in _ACTIVATION_BOUNDS:
            raise InputError("Of fused activations, only ReLU, ReLU6 and ReLU from -1 to 1 are supported.")
        return _ACTIVATION_BOUNDS[activation]

    def activate(self, x: Tensor) -> Tensor:
        """Applies the fused activation to a float or quantized result."""
        x = self.as_declared(x)
        if x.type.dtype is DType.FLOAT32:
            return self.clamp_floats(x, *self.activation_bounds())
        low, high = (stored_bound(bound, x) for bound in self.activation_bounds())
        return x if (low, high) == x.type.dtype.limits else self.add(Clamp(low=low, high=high), x)

    def clamp_floats(self, x: Tensor, low: float, high: float) -> Tensor:
        return x if (low, high) == (-np.inf, np.inf) else self.add(Clamp(low=float(low), high=float(high)), x)


def stored_bound(real: float, x: Tensor) -> int:
    """The stored value of `x` nearest to a real number: divided in float32, with ties away from zero."""
    if x.type.dtype is DType.FLOAT32:
        raise InputError("It is not supported on float32 tensors.")
    with np.errstate(over="ignore"):
        steps = float(np.float32(real) / np.float32(x.type.scale))
    low, high = x.type.dtype.limits
    nearest = np.copysign(np.floor(abs(steps) + 0.5), steps) + x.type.zero_point
    return low if nearest <= low else high if nearest >= high else int(nearest)
