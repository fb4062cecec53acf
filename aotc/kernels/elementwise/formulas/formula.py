"""Straight-line C that computes one element, and the parameters and arrays that it reads."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, make_dataclass
from functools import partial
from typing import Annotated, Any, TypeVar, cast

import numpy as np

from aotc.ir import Array, DType, Node, Op, Shape, Tensor
from aotc.kernels.code import Definition, Struct, c_type, short_hash
from aotc.kernels.contract import Job, Stages, required
from aotc.kernels.requantize.rescaler import Rescaler, centered_bounds, initialiser, integer
from aotc.kernels.requantize.staircase import Bounds
from aotc.ops.elementwise import every_byte
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.table import can_index, tabulated

Writer = Callable[["Formula", Any, Node], str]
_Writer = TypeVar("_Writer", bound=Writer)
_writers: dict[type[Op], Writer] = {}


def writes(*kinds: type[Op]) -> Callable[[_Writer], _Writer]:
    """Registers a function that returns the C expression of the stored result, for these operators and no subclass."""

    def register(writer: _Writer) -> _Writer:
        _writers.update(dict.fromkeys(kinds, writer))
        return writer

    return register


def register_type(dtype: DType) -> str:
    """The C type in which elements are worked on."""
    return c_type(dtype if dtype.size >= 4 else DType.INT32)


@dataclass(frozen=True)
class Read:
    """An array from which each element of the result takes one value: a tensor, or else the parameter `name`."""

    name: str
    dtype: DType
    shape: Shape
    tensor: Tensor | None = None


class Formula:
    """A job's stages, one statement after another.

    Numbers become parameters, so that similar layers share code. If it `is_hot`, integers are written out instead,
    which frees registers.
    """

    def __init__(self, job: Job, is_hot: bool = False) -> None:
        self.job, self.is_hot = job, is_hot
        self.reads: list[Read] = []
        self.statements: list[str] = []
        self.definitions: list[Definition] = []
        self.locals: dict[str, str] = {}  # the C type of each parameter that the statements use by name
        self.literals: dict[str, str] = {}  # the declarations that stand for parameters if it is hot
        self.result, self.calls_libm, self.cycles = "", False, 0.0
        self._fields: dict[str, tuple[Any, Any]] = {}
        self._names: dict[Tensor, str] = {}
        self._stages = Stages(job)
        while stage := self._stages.take_any():
            self._clamp: Bounds | None = None
            self._output = stage.output
            if self.result:
                self._names[stage.inputs[0]] = self.result
            self.result = self.let(self._expression(stage.op, stage), self._output.type.dtype)

    def stored(self, x: Tensor, shape: Shape | None = None) -> str:
        """An operand's element. `shape` says how it broadcasts, if its own does not."""
        if x.data is not None:
            return self.constant("constant", x.data.reshape(shape or x.shape))
        if x not in self._names or shape:
            name = f"in{len(self.reads)}"
            self.reads.append(Read(name, x.type.dtype, shape or x.shape, x))
            if shape:
                return name
            self._names[x] = name
        return self._names[x]

    def centered(self, x: Tensor) -> str:
        """An integer operand's element less its zero point."""
        if x.data is not None and x.type.dtype.size <= 2:
            return self.constant("constant", x.value.centered.astype(np.int16 if x.type.dtype.size == 1 else np.int32))
        if not x.type.zero_points.any():
            return self.stored(x)
        zero_points = self.constant("zero_point", x.type.zero_points.astype(x.type.dtype.numpy))
        if x.type.dtype.size > 2:
            return self.let(wrapping(self.stored(x), "-", zero_points, x.type.dtype), x.type.dtype)
        return self.let(f"{self.stored(x)} - {zero_points}")

    def bounds(self, x: Tensor) -> Bounds:
        """On an operand's elements less their zero points."""
        values, zero_points = self.job.ranges[x], x.type.zero_points
        return int(values.low.min()) - int(zero_points.max()), int(values.high.max()) - int(zero_points.min())

    def constant(self, stem: str, data: Array) -> str:
        """An element of an array that broadcasts against the result."""
        dtype = DType(data.dtype.name)
        if data.tobytes() == data.ravel()[:1].tobytes() * data.size:
            if dtype is DType.FLOAT32 or register_type(dtype) == "int32_t":
                return self.number(stem, data.flat[0].item())
            data = data.ravel()[:1]
        name = self._field(
            stem, Annotated[Array, c_type(dtype)], data.ravel().view(np.uint8) if dtype is DType.BOOL else data.ravel()
        )
        self.reads.append(Read(name, dtype, data.shape))
        return name

    def number(self, stem: str, value: float) -> str:
        if isinstance(value, float):
            return self._parameter("const float", stem, float, value)
        if self.is_hot:
            return self._literal("const int32_t", stem, integer(int(value)))
        return self._parameter("const int32_t", stem, int, int(value))

    def table(self, stem: str, entries: Array) -> str:
        """A pointer."""
        entries = entries.view(np.uint8) if entries.dtype == bool else entries
        element = "float" if entries.dtype == np.float32 else f"{entries.dtype}_t"
        return self._parameter(f"const {element} *const", stem, Annotated[Array, element], entries)

    def call(self, function: Definition, stem: str, parameters: Struct, *arguments: str) -> str:
        """Of a function that first takes a pointer to its own parameters."""
        declarator = f"const {parameters.definition()}"
        if self.is_hot and not any(isinstance(value, np.ndarray) for value in parameters.values().values()):
            name = self._literal(declarator, stem, initialiser(parameters))
        else:
            name = self._parameter(declarator, stem, type(parameters), parameters)
        self.definitions += [parameters.definition(), function]
        return f"{function}(&{', '.join((name, *arguments))})"

    def let(self, expression: str, dtype: DType = DType.INT32, cycles: float = 1) -> str:
        if expression.isidentifier():
            return expression
        name = f"t{len(self.statements)}"
        self.statements.append(f"const {register_type(dtype)} {name} = {expression};")
        self.cycles += cycles + 2 * (dtype is DType.FLOAT32)
        return name

    def clamp(self) -> Bounds:
        """The bounds on this stage's integer result. The clamps after it become part of it."""
        if self._clamp is None:
            self._clamp = self._stages.take_clamps(self._output)
        return self._clamp

    def rescaled(self, x: str, inputs: Bounds, multiplier: Multiplier, rounding: Rounding) -> str:
        """This stage's result, from an integer within `inputs` and the one multiplier that takes it there."""
        rescaler = Rescaler(multiplier, rounding, inputs, self._output.type, self.clamp())
        self.cycles += rescaler.cycles
        return self.call(rescaler.function, "rescale", rescaler.parameters, x)

    def scaled(self, x: str, multiplier: Multiplier, rounding: Rounding) -> str:
        """An integer times a multiplier that may vary over the result."""
        mantissa = self.constant("mantissa", multiplier.mantissa.astype(np.int32))
        exponent = self.constant("exponent", multiplier.exponent.astype(np.int8))
        product = f"aotc_scale_{rounding}({x}, {mantissa}, {exponent})"
        return self.let(f"aotc_saturate({product})" if rounding is Rounding.EVEN else product, cycles=18)

    def saturated(self, x: str) -> str:
        """This stage's result, from a small integer that lacks only the zero point and the clamp."""
        low, high = self.clamp()
        bounds = (
            (low, high)
            if (low, high) == self._output.type.dtype.limits
            else map(self.number, ("low", "high"), (low, high))
        )
        self.cycles += 3
        return "aotc_clamp({} + {}, {}, {})".format(x, self.number("offset", self._output.type.zero_point), *bounds)

    def uncentered(self, x: str) -> str:
        """This stage's result, from any int32 that lacks only the zero point and the clamp."""
        zero_point = self._output.type.zero_point
        low, high = (self.number("bound", bound) for bound in centered_bounds(self.clamp(), zero_point))
        self.cycles += 5
        return f"aotc_clamp({x}, {low}, {high}) + {self.number('offset', zero_point)}"

    @property
    def parameter_words(self) -> int:
        return sum(len(value.values()) if isinstance(value, Struct) else 1 for _, value in self._fields.values())

    def parameters(self) -> Struct | None:
        if not self._fields:
            return None
        hints = [(name, hint) for name, (hint, _) in self._fields.items()]
        named = partial(make_dataclass, fields=hints, bases=(Struct,), frozen=True, kw_only=True, eq=False)
        kind = named(f"Formula{short_hash(cast(Struct, named('Formula')).definition().source)}")
        return cast(Struct, kind(**{name: value for name, (_, value) in self._fields.items()}))

    def _unused(self, stem: str) -> str:
        names = (f"{stem}{index or ''}" for index in itertools.count())
        return next(name for name in names if name not in self._fields and name not in self.literals)

    def _field(self, stem: str, hint: Any, value: Any) -> str:
        self._fields[name := self._unused(stem)] = hint, value
        return name

    def _literal(self, declarator: str, stem: str, value: str) -> str:
        name = self._unused(stem)
        self.literals[name] = f"{declarator} {name} = {value};"
        return name

    def _parameter(self, declarator: str, stem: str, hint: Any, value: Any) -> str:
        self.locals[name := self._field(stem, hint, value)] = declarator
        return name

    def _expression(self, op: Op, node: Node) -> str:
        writer = _writers.get(type(op))
        x = next(tensor for tensor in (*node.inputs, node.output) if not tensor.is_constant)
        if writer is None and can_index(x) and (results := tabulated(node, {x: every_byte(x.type)})):
            return self.looked_up(x, results.data)
        return required(writer, f"There is a formula for {op.name}.")(self, op, node)

    def looked_up(self, x: Tensor, entries: Array) -> str:
        """`entries` are for each value of an 8-bit operand, least first."""
        self.cycles += 3
        return f"{self.table('table', np.roll(entries, x.type.dtype.limits[0]))}[(uint8_t){self.stored(x)}]"


def wrapping(a: str, sign: str, b: str, dtype: DType) -> str:
    """Integer arithmetic that wraps around, which signed arithmetic in C need not."""
    result = register_type(dtype)
    unsigned = f"u{result.removeprefix('u')}"
    return f"({result})(({unsigned}){a} {sign} ({unsigned}){b})"
