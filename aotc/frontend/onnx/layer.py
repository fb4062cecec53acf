"""What a converter works with: one ONNX node, and the means to add its meaning to the graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from aotc.errors import InputError
from aotc.frontend.composing.composer import Composer, is_float
from aotc.ir import Array, DType, Labels, Shape, Tensor

# A constant of any ONNX type and shape, or a tensor. An integer one keeps the quantization that it was made with,
# so that dequantizing it with the same costs nothing.
Operand = Array | Tensor
Convert = Callable[["Layer"], Operand | Sequence[Operand]]
_Convert = TypeVar("_Convert", bound=Convert)
_T = TypeVar("_T")

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)  # which are read as float32
_DTYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype
    for dtype in DType
    if dtype is not DType.INT4 and not dtype.is_wide_unsigned
} | dict.fromkeys(HALVES, DType.FLOAT32)
_NAMES = dict.fromkeys(_DTYPES.values())


@dataclass(frozen=True)
class Converter:
    convert: Convert
    ignored_attributes: frozenset[str] = frozenset()


_converters: dict[str, Converter] = {}


def converts(*codes: str, ignoring: Sequence[str] = ()) -> Callable[[_Convert], _Convert]:
    """Registers a converter. An attribute that is not at its default must be read by it, or named in `ignoring`."""

    def register(convert: _Convert) -> _Convert:
        _converters.update(dict.fromkeys(codes, Converter(convert, frozenset(ignoring))))
        return convert

    return register


def converters() -> Mapping[str, Converter]:
    return _converters


def converter_for(code: str) -> Converter | None:
    return _converters.get(code)


def code_of(domain: str, op_type: str) -> str:
    return str(op_type) if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def name_of(node: NodeProto) -> str:
    """Most tools name no nodes, and any output may be left out."""
    return str(next(filter(None, (node.name, *node.output)), node.op_type))


def dtype_of(element_type: int, name: str) -> DType:
    if element_type == TensorProto.DOUBLE:
        raise InputError(
            f"The tensor {name!r} is float64, and aotc computes in float32. Export with a float32 example, "
            "as in skl2onnx.to_onnx(model, X[:1].astype(numpy.float32))."
        )
    if element_type not in _DTYPES:
        known = TensorProto.DataType.Name(element_type).lower() if element_type in TensorProto.DataType.values() else ""
        raise InputError(f"The tensor {name!r} is {known or 'of an unknown type'}. Use {', '.join(_NAMES)}.")
    return _DTYPES[element_type]


def array_of(tensor: TensorProto) -> Array:
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):
        raise InputError(f"The constant {tensor.name!r} is damaged. Export the model again.") from None


def widened(data: Array) -> Array:
    return data.astype(np.float32) if data.dtype.name in ("float16", "bfloat16") else data


def is_text(data: Array) -> bool:
    return data.dtype.kind == "O"


def attributes_of(node: NodeProto) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(plain, value))
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return array_of(value) if isinstance(value, TensorProto) else value

    return {attribute.name: plain(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


@dataclass(frozen=True)
class Layer(Composer):
    operator: str  # as in the file
    code: str  # what is being converted: that, or an operator that stands for part of it
    opset: int
    operands: tuple[Operand | None, ...]
    operand_names: tuple[str, ...]
    attributes: dict[str, Any]
    output_count: int
    attributes_read: set[str] = field(default_factory=set)
    labels: dict[int, Labels] = field(default_factory=dict)  # by output, for a converter to fill in

    def standing_for(self, code: str, *operands: Operand | None) -> Tensor:
        """The result of another operator with the same attributes."""
        result = _converters[code].convert(replace(self, code=code, operands=operands))
        assert isinstance(result, Tensor)
        return result

    def has(self, index: int) -> bool:
        """An optional input may be missing, or empty."""
        operand = self.operands[index] if index < len(self.operands) else None
        return operand is not None and 0 not in operand.shape

    def operand(self, index: int = 0) -> Operand:
        operand = self.operands[index] if index < len(self.operands) else None
        if operand is None:
            raise InputError(f"Its input {index} is missing. Export the model again.")
        return operand

    def tensor(self, index: int = 0) -> Tensor:
        operand = self.operand(index)
        return operand if isinstance(operand, Tensor) else Tensor.constant(self.operand_name(index), operand)

    def tensors(self) -> list[Tensor]:
        return [self.tensor(index) for index in range(len(self.operands)) if self.has(index)]

    def floats(self, index: int = 0) -> Tensor:
        x = self.tensor(index)
        if not is_float(x):
            raise InputError(f"It is not supported on raw {x.type.dtype}. Dequantize its input {index} first.")
        return x

    def operand_name(self, index: int) -> str:
        return self.operand_names[index] if index < len(self.operand_names) else self.name

    def constant(self, index: int) -> Array:
        operand = self.operand(index)
        data = self.builder.contents(operand) if isinstance(operand, Tensor) else operand
        if data is None:
            raise InputError(f"Its input {index} is computed at run time, and must be a constant.")
        return data

    def integers(self, index: int, attribute: str = "") -> Shape:
        """A constant input such as a list of axes, which older opsets may have as an attribute. Empty if missing."""
        if self.has(index):
            return tuple(map(int, self.constant(index).ravel()))
        return self.attribute(attribute, ())

    def attribute(self, name: str, default: _T) -> _T:
        self.attributes_read.add(name)
        value = self.attributes.get(name, default)
        if not isinstance(value, type(default)):
            raise InputError(f"Its attribute {name} has the wrong type. Export the model again.")
        return value

    def choice(self, name: str, choices: dict[str, _T]) -> _T:
        """What a string attribute stands for. The first choice is the default."""
        value = self.attribute(name, next(iter(choices)))
        if value not in choices:
            raise InputError(f"Its {name} is {value!r}, which is not supported. Use one of: {', '.join(choices)}.")
        return choices[value]
