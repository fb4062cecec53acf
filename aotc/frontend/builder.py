"""Graphs from Python expressions. Each operator's function is derived from its definition."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate, ParamSpec, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from aotc.errors import InputError
from aotc.frontend.attributes import coerce, describe, field_hints, is_required, make_operator
from aotc.ir import Array, DType, Graph, InvalidOperandsError, Node, Op, Quant, Shape, Tensor, TensorType, verify
from aotc.ops.loop import Loop, body_of, step_of
from aotc.ops.reference import apply

_Attributes = ParamSpec("_Attributes")
_serial_numbers = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A tensor, and how it is computed."""

    _tensor: Tensor
    _node: Node | None = None
    _operands: tuple["Expression", ...] = ()
    _serial: int = field(default_factory=lambda: next(_serial_numbers))

    @property
    def shape(self) -> Shape:
        return self._tensor.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._tensor.type.dtype.numpy

    @property
    def scale(self) -> float | tuple[float, ...]:
        scales = self._tensor.type.scales.ravel().tolist()
        return tuple(scales) if scales[1:] else float(scales[0])

    @property
    def zero_point(self) -> int | tuple[int, ...]:
        points = self._tensor.type.zero_points.ravel().tolist()
        return tuple(points) if points[1:] else int(points[0])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._tensor.data is None:
            raise InputError(f"{self} depends on an input, so it has no values yet. Run the model instead.")
        return np.array(self._tensor.data, dtype)

    def __repr__(self) -> str:
        return f"<{self._tensor.name}: {self._tensor.type}>"


Operand = Expression | ArrayLike


def input(
    name: str, shape: Sequence[int], dtype: DTypeLike = "int8", *, scale: float | None = None, zero_point: int = 0
) -> Expression:
    """An input of the model. With a scale, its integers stand for `scale * (stored - zero_point)`."""
    return Expression(Tensor(name, _type(shape, dtype, scale, zero_point, 0)))


def constant(
    values: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike = 0,
    axis: int = 0,
) -> Expression:
    """Stored values with their quantization. The scale and the zero point may vary along `axis`."""
    data = np.asarray(values)
    type = _type(data.shape, dtype or ("float32" if data.dtype.kind == "f" else data.dtype), scale, zero_point, axis)
    if type.dtype is not DType.FLOAT32:
        least, greatest = type.dtype.limits
        if data.dtype.kind not in "biuf" or not np.array_equal(data, np.clip(data, least, greatest) // 1):
            raise InputError(f"These values are not all {type.dtype}. Give the stored integers, or use `quantize`.")
    return Expression(Tensor("constant", type, data.astype(type.dtype.numpy)))


def model(outputs: Expression | Sequence[Expression] | Mapping[str, Expression]) -> Graph:
    """What `aotc.compile`, `run` and `verify` take in place of a file. The inputs are in the order of their making."""
    if isinstance(outputs, Expression):
        outputs = {"output": outputs}
    if not isinstance(outputs, Mapping):
        outputs = {f"output{index}": each for index, each in enumerate(outputs)}
    if not all(isinstance(each, Expression) for each in outputs.values()):
        raise InputError("An output is a plain array. Compute each output from an `input`.")
    in_order = _behind(outputs.values())
    inputs = tuple(each._tensor for each in in_order if not (each._node or each._tensor.is_constant))
    graph = Graph(inputs, _named_nodes(in_order), {name: each._tensor for name, each in outputs.items()})
    verify(graph)
    return graph


def loop(
    step: Callable[..., Any],
    sliced: Sequence[Operand] = (),
    carried: Sequence[Operand] = (),
    *,
    steps: int | None = None,
    reverse: bool = False,
) -> tuple[Expression, ...]:
    """Runs `step` along axis 1 of the `sliced` sequences, or so many `steps` if there are none.

    `step` is called once, with a step of each sequence and then what is carried, whose first values are `carried`. It
    returns any results to stack along axis 1, and then the next values of what is carried. So does the loop, after its
    last step. `step` may use any expression from outside.
    """
    operands = [each if isinstance(each, Expression) else constant(each) for each in (*sliced, *carried)]
    sequences, types = operands[: len(sliced)], [each._tensor.type for each in operands]
    if any(len(each.shape) < 2 for each in sequences) or (steps is None and not sequences):
        raise InputError("A loop needs sequences of the shape [batch, steps, ...], or else a number of `steps`.")
    types[: len(sliced)] = map(step_of, types[: len(sliced)])
    start = next(_serial_numbers)
    parameters = [Expression(Tensor(each._tensor.name, type)) for each, type in zip(operands, types, strict=True)]
    returned = step(*parameters)
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not all(isinstance(each, Expression) for each in results):
        raise InputError("The step of a loop must return expressions: what to stack, then what to carry.")
    used = [each for each in _behind(results, since=start) if not each._tensor.is_constant]
    inside = [each for each in used if each._serial > start and each._node]
    operands += (invariant := [each for each in used if each not in {*inside, *parameters}])
    inputs, outputs = ([each._tensor for each in group] for group in ((*parameters, *invariant), results))
    steps = sequences[0].shape[1] if steps is None else steps
    body = body_of(inputs, _named_nodes(inside, "step_"), outputs)
    attributes = {"steps": steps, "sliced": len(sliced), "carried": len(carried), "reverse": reverse, "body": body}
    return cast(tuple[Expression, ...], _call(make_operator(Loop, attributes), operands))


def _behind(results: Iterable[Expression], since: int = -1) -> list[Expression]:
    """These and what they are computed from, in the order of their making, looking behind none that is older."""
    found, waiting = set(), list(results)
    while waiting:
        if (expression := waiting.pop()) not in found:
            found.add(expression)
            waiting += expression._operands if expression._serial > since else ()
    return sorted(found, key=lambda each: each._serial)


def _named_nodes(expressions: Iterable[Expression], prefix: str = "") -> tuple[Node, ...]:
    unnamed = dict.fromkeys(each._node for each in expressions if each._node)
    return tuple(replace(node, origins=(f"{prefix}{node.op.name}_{index}",)) for index, node in enumerate(unnamed))


def function_for(kind: type[Op]) -> Callable[..., Any]:
    """The operands are positional, and the attributes are keywords."""

    def function(*operands: Operand, **attributes: object) -> Any:
        results = _call(make_operator(kind, attributes), operands)
        return results if results[1:] else results[0]

    hints, parameter = field_hints(kind), inspect.Parameter
    keywords = [
        parameter(each.name, parameter.KEYWORD_ONLY, annotation=hints[each.name]).replace(
            default=parameter.empty if is_required(each) else each.default
        )
        for each in dataclasses.fields(kind)
    ]
    operands = [
        parameter(each.name, each.kind if each.kind is each.VAR_POSITIONAL else each.POSITIONAL_ONLY)
        for each in kind.signature().parameters.values()
    ]
    sections = [
        inspect.cleandoc(kind.__doc__ or ""),
        "\n".join(f"{name}: {describe(hint)}" for name, hint in hints.items()),
        "\n".join(f"- {sentence}" for sentence in kind.restrictions()),
    ]
    function.__name__ = function.__qualname__ = kind.name
    function.__doc__ = "\n\n".join(filter(None, sections))
    vars(function)["__signature__"] = inspect.Signature([*operands, *keywords])
    return function


def of_one(kind: Callable[_Attributes, Op]) -> Callable[Concatenate[Operand, _Attributes], Any]:
    """`function_for`, with the static type of an operator that has one operand."""
    return function_for(cast(type[Op], kind))


def of_two(kind: Callable[_Attributes, Op]) -> Callable[Concatenate[Operand, Operand, _Attributes], Any]:
    return function_for(cast(type[Op], kind))


def _call(op: Op, operands: Sequence[Operand]) -> tuple[Expression | Array, ...]:
    """Plain arrays give plain arrays, and constants constants."""
    expressions = _fitting(op, operands)
    tensors = tuple(each._tensor for each in expressions)
    if all(tensor.is_constant for tensor in tensors):
        values = apply(op, *(tensor.value for tensor in tensors))
        is_plain = not any(isinstance(each, Expression) for each in operands)
        return tuple(v.data if is_plain else Expression(Tensor(op.name, v.type, v.data)) for v in values)
    outputs = tuple(Tensor(op.name, type) for type in op.output_types(*(tensor.type for tensor in tensors)))
    node = Node(op, tensors, outputs)
    return tuple(Expression(tensor, node, expressions) for tensor in outputs)


def _fitting(op: Op, operands: Sequence[Operand]) -> tuple[Expression, ...]:
    """The first reading of the plain arrays among the operands that the operator accepts."""
    readings = [[each] if isinstance(each, Expression) else list(_readings(each)) for each in operands]
    candidates = [tuple(each[min(choice, len(each) - 1)] for each in readings) for choice in range(3)]
    for candidate in candidates:
        with suppress(InvalidOperandsError):
            op.output_types(*(each._tensor.type for each in candidate))
            return candidate
    return candidates[1]  # for its error, which is then not about a missing scale


def _readings(values: ArrayLike) -> Iterator[Expression]:
    """As they are; with a scale of 1; and for numpy's default integers, as int32."""
    plain = constant(values)
    yield plain
    tensor = plain._tensor
    if tensor.type.dtype.is_integer:
        yield Expression(replace(tensor, type=replace(tensor.type, quant=Quant.per_tensor(1))))
    if tensor.type.dtype is DType.INT64 and np.abs(tensor.value.data).max() < 2**31:
        yield constant(values, "int32", scale=1)


def _type(shape: Sequence[int], dtype: Any, scale: ArrayLike | None, zero_point: ArrayLike, axis: int) -> TensorType:
    try:
        plain = TensorType(coerce(shape, Shape), coerce(dtype, DType))
        if scale is None and not np.any(zero_point):
            return plain
        scales, points = np.broadcast_arrays(np.ravel(1 if scale is None else scale), np.ravel(zero_point))
        return replace(plain, quant=Quant.per_axis(scales, points, axis % max(plain.rank, 1)))
    except (TypeError, ValueError):
        raise InputError(
            f"A tensor needs a shape of whole numbers, a dtype of {describe(DType)}, and as many zero points as scales."
        ) from None
