"""What a converter works with. A converter is a function whose parameters have the names in ATen's schema."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import Composer, axis_within
from aotc.frontend.composing.elementwise import cast
from aotc.frontend.pt2.program import Call
from aotc.ir import Array, DType, Shape, Tensor

Operand = Tensor | float
Dims = int | Shape | None
Convert = Callable[..., Any]
_Convert = TypeVar("_Convert", bound=Convert)

TRAINING = "It is in training mode. Call model.eval() before the export, or move_exported_model_to_eval after PT2E."
# Arguments that say where a tensor lies or how it is trained. The archive gives each result's `dtype` anyway.
_IMMATERIAL = frozenset(
    """copy cudnn_enable cudnn_enabled device dtype implicit layout memory_format momentum non_blocking out_dtype
    output_dtype padding_idx pin_memory scale_grad_by_freq sparse sparse_grad half_to_float N C HxW""".split()  # noqa: SIM905
)
_RENAMED = {"min": "low", "max": "high", "ord": "p"}  # which are builtins
_BY_WIDTH = (DType.BOOL, DType.UINT8, DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.FLOAT32)
_converters: dict[str, Convert] = {}


@dataclass(frozen=True)
class Empty:
    """A tensor without elements, which the IR does not have. Only `cat` takes one."""

    shape: Shape


@dataclass(frozen=True)
class Complex:
    """A tensor of complex numbers, which the IR does not have either."""

    real: Tensor
    imaginary: Tensor


@dataclass(frozen=True)
class Layer(Composer):
    operator: str  # as the converter is registered

    def constant(self, x: Operand) -> Array:
        data = self.builder.contents(x) if isinstance(x, Tensor) else np.asarray(x)
        if data is None:
            raise InputError("One of its arguments is computed at run time, and must be a constant.")
        return data

    def optional(self, x: Tensor | None) -> Array | None:
        return None if x is None else self.constant(x)

    def tensor(self, x: Operand | Array, dtype: DType = DType.FLOAT32) -> Tensor:
        if isinstance(x, Tensor):
            return cast(self, x, dtype)
        return Tensor.constant(self.name, np.asarray(x).astype(dtype.numpy))

    def promoted(self, *operands: Operand, least: DType = DType.BOOL) -> list[Tensor]:
        """In the widest of their types. A whole number takes that of the tensors."""
        dtypes = [x.type.dtype for x in operands if isinstance(x, Tensor)]
        dtypes += [DType.FLOAT32 for x in operands if isinstance(x, float)]
        return [self.tensor(x, max([least, *dtypes], key=_BY_WIDTH.index)) for x in operands]


def converts(*operators: str) -> Callable[[_Convert], _Convert]:
    """Registers `convert(layer, x, ...)`, where `x` is ATen's `self` or `input`.

    A name stands for all its overloads but those that are registered as `name.overload`, and for its forms that work
    in place or on a copy.
    """

    def register(convert: _Convert) -> _Convert:
        _converters.update(dict.fromkeys(operators, convert))
        return convert

    return register


def converters() -> Mapping[str, Convert]:
    return _converters


def registered_name(call: Call) -> str | None:
    plain = call.operator.removesuffix("_") if call.is_in_place else call.operator
    names = (each for name in (plain, plain.removesuffix("_copy")) for each in (f"{name}.{call.overload}", name))
    return next(filter(_converters.__contains__, names), None)


def convert(layer: Layer, arguments: Mapping[str, Any]) -> Any:
    converter = _converters[layer.operator]
    given = {_RENAMED.get(name, name): value for name, value in arguments.items()}
    for name, value in given.items():
        if value is not None and name not in _parameters(converter) and name not in _IMMATERIAL:
            raise InputError(f"Its argument {name!r} is not supported. Leave it out.")
    return converter(layer, **{name: value for name, value in given.items() if name in _parameters(converter)})


@functools.cache
def _parameters(converter: Convert) -> frozenset[str]:
    return frozenset(inspect.signature(converter).parameters)


def tensor_of(name: str, data: Array) -> Tensor | Empty:
    if not data.size:
        return Empty(data.shape)
    return Tensor.constant(name, data.astype(np.float32, copy=False) if data.dtype.kind == "f" else data)


def axes_of(x: Tensor, dim: Dims) -> Shape:
    """In order. None or an empty list means all."""
    dims = (dim,) if isinstance(dim, int) else dim or range(x.type.rank)
    return tuple(sorted({axis_within(each, x.type.rank) for each in dims})) if x.shape else ()


def spread(values: int | Shape, rank: int) -> Shape:
    """One for each spatial axis. A single value stands for all."""
    values = (values,) if isinstance(values, int) else values
    return values * rank if len(values) == 1 else values
