"""The types of a program's tensors, and the lengths of its inputs that the export left open."""

import re
from collections.abc import Mapping

from aotc.errors import InputError, unknown
from aotc.frontend.pt2.program import Program
from aotc.frontend.pt2.schema import Length, TensorMeta
from aotc.ir import DType, Shape, TensorType

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_LEAST_TRACED = 2  # PyTorch traces an open length as at least this, and then lets it be 1


def dtype_of(meta: TensorMeta) -> DType:
    name = "float32" if "float" in meta.dtype_name else meta.dtype_name
    if name not in list(DType) or DType(name).is_wide_unsigned:
        raise InputError(f"A tensor is {name}, which is not supported. Use float32, or signed integers or uint8.")
    return DType(name)


def input_types(program: Program, shapes: Mapping[str, Shape]) -> dict[str, TensorType]:
    """An open first length is a batch of 1. A shape given for one input settles the symbols that it shares."""
    inputs = {name: program.types[name] for name in program.inputs}
    if "" in shapes and len(inputs) != 1:
        raise InputError(f"Say which input the shape is for, as --input-shape NAME=SHAPE: {', '.join(inputs)}.")
    given = {name or program.inputs[0]: shape for name, shape in shapes.items()}
    settled: dict[str, int] = {}
    for name, shape in given.items():
        if name not in inputs:
            raise unknown("input", name, inputs)
        if len(inputs[name].sizes) != len(shape):
            raise InputError(f"The input {name!r} has {len(inputs[name].sizes)} axes, but --input-shape has {shape}.")
        for axis, (size, length) in enumerate(zip(inputs[name].sizes, shape, strict=True)):
            least, most = _bounds(program, size)
            if size.as_expr and settled.setdefault(size.as_expr.expr_str, length) != length:
                least = most = settled[size.as_expr.expr_str]
            if not least <= length <= (most or length):
                allowed = least if least == most else f"from {least} to {most}" if most else f"at least {least}"
                raise InputError(
                    f"Axis {axis} of the input {name!r} was exported to be {allowed}, and cannot be {length}. "
                    "Export the model with that shape, or with dynamic_shapes that allow it."
                )
    return {
        name: TensorType(given.get(name) or _shape(program, name, settled), dtype_of(meta))
        for name, meta in inputs.items()
    }


def _bounds(program: Program, size: Length) -> tuple[int, int | None]:
    if size.as_expr is None:
        return size.as_int or 0, size.as_int
    symbol = _SYMBOL.fullmatch(size.as_expr.expr_str)
    bounds = program.bounds.get(symbol[1]) if symbol else None
    least = (bounds and bounds.min_val) or 1
    return least if least > _LEAST_TRACED else 1, bounds.max_val if bounds else None


def _shape(program: Program, name: str, settled: Mapping[str, int]) -> Shape:
    sizes = program.types[name].sizes
    shape = [settled.get(size.as_expr.expr_str) if size.as_expr else size.as_int for size in sizes]
    if shape[:1] == [None] and sizes[0].as_expr and _SYMBOL.fullmatch(sizes[0].as_expr.expr_str):
        shape[0] = _bounds(program, sizes[0])[0]
    if None in shape:
        example = ",".join(str(length or size.example or "N") for length, size in zip(shape, sizes, strict=True))
        raise InputError(f"The size of the input {name!r} is left open. Give --input-shape {name}={example}.")
    return tuple(length or 0 for length in shape)
