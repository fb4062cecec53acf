"""Calls whose results are known when compiling, since every shape is."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.elementwise import chosen
from aotc.frontend.composing.movement import broadcast
from aotc.frontend.pt2.layer import Empty, Layer, Operand, converts, tensor_of
from aotc.ir import DType, Shape, Tensor

_OF_TWO_NUMBERS = "add sub mul floordiv truediv mod eq ne lt le gt ge and_ or_"
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in ("neg", *_OF_TWO_NUMBERS.split())},
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_not": operator.not_,
    "torch.sym_float": float,
    "torch.sym_int": int,
    "math.trunc": math.trunc,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
}
_FILLS = ("zeros", "ones", "empty", "full")


@converts(*_ON_NUMBERS)
def on_numbers(layer: Layer, a: float | None = None, b: float | None = None, x: float | None = None) -> Any:
    numbers = [each for each in (a, b, x) if each is not None]
    if not all(isinstance(each, int | float) and abs(each) < 2**63 for each in numbers):
        raise InputError("It computes with a number that is not known when compiling. Keep that in a tensor.")
    return _ON_NUMBERS[layer.operator](*numbers)


@converts("sym_size", "sym_numel")
def length(layer: Layer, x: Tensor, dim: int | None = None) -> int:
    return math.prod(x.shape) if dim is None else x.shape[dim]


@converts("item", "_local_scalar_dense")
def item(layer: Layer, x: Tensor) -> Any:
    return layer.constant(x).item()


@converts("_assert_scalar")
def assertion(layer: Layer, x: bool, assert_msg: str) -> None:
    if not x:
        raise InputError(f"The model was not exported for this shape: {assert_msg!r}. Check --input-shape.")


@converts("_assert_async")
def assertion_on_values(layer: Layer, x: Tensor, assert_msg: str = "") -> None:
    """Firmware has nobody to tell."""


@converts("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
def hint(layer: Layer, a: Any = None, size: Any = None, stride: Any = None, low: Any = None, high: Any = None) -> None:
    """It tells PyTorch's tracer what aotc sees for itself."""


@converts(*_FILLS, *(f"new_{name}" for name in _FILLS), *(f"{name}_like" for name in _FILLS), "zero", "fill")
def filled(
    layer: Layer,
    x: Tensor | None = None,
    size: Shape | None = None,
    fill_value: float | None = None,
    value: Operand | None = None,
) -> Tensor | Empty:
    shape = x.shape if x and size is None else size or ()
    fill = next((each for each in (value, fill_value) if each is not None), int("ones" in layer.operator))
    if isinstance(fill, Tensor):
        return broadcast(layer, fill, shape)
    layer.builder.allow_constant(abs(math.prod(shape)), 8)
    return tensor_of(layer.name, np.full(shape, fill))


@converts("scalar_tensor")
def scalar(layer: Layer, s: float) -> Tensor | Empty:
    return tensor_of(layer.name, np.asarray(s))


@converts("arange")
def arange(layer: Layer, end: float, start: float = 0, step: float = 1) -> Tensor | Empty:
    layer.builder.allow_constant(max(math.ceil((end - start) / step), 0), 8)
    return tensor_of(layer.name, np.arange(start, end, step))


@converts("linspace")
def linspace(layer: Layer, start: float, end: float, steps: int) -> Tensor | Empty:
    layer.builder.allow_constant(abs(steps), 8)
    return tensor_of(layer.name, np.linspace(start, end, steps))


@converts("eye")
def eye(layer: Layer, n: int, m: int | None = None) -> Tensor | Empty:
    layer.builder.allow_constant(abs(n * (m or n)), 8)
    return tensor_of(layer.name, np.eye(n, m))


@converts("tril", "triu")
def triangle(layer: Layer, x: Tensor, diagonal: int = 0) -> Tensor:
    rows, columns = x.shape[-2:]
    layer.builder.allow_constant(rows * columns, 1)
    is_lower = layer.operator == "tril"
    kept = np.tri(rows, columns, diagonal - (not is_lower), bool) == is_lower
    return chosen(layer, layer.tensor(kept, DType.BOOL), x, layer.tensor(0, x.type.dtype))
