"""From a TFLite flatbuffer to records. Everything is read here, so that a damaged file fails here."""

import re
import struct
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import tflite

from aotc.errors import InputError
from aotc.frontend.limits import MAX_RECORDS, check_count, check_operation_count
from aotc.frontend.tflite.records import Model, Operator, Option, StoredTensor, Subgraph
from aotc.frontend.tflite.sparsity import Level, Sparsity
from aotc.ir import Array

SCHEMA_VERSION = 3
_OMITTED = -1  # the index of an optional input that is left out
_EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)  # a flatbuffer of one table in which every field has its default
_TENSOR_FIELDS = 10


def read_model(contents: bytes) -> Model:
    try:
        return _Reader(contents).model()
    except (struct.error, IndexError, TypeError, ValueError, OverflowError):
        raise InputError(
            f"This TFLite file is damaged or cut short, at {len(contents):,} bytes. Copy or download it again."
        ) from None


class _Reader:
    def __init__(self, contents: bytes) -> None:
        self.contents = contents
        self.items_left, self.tables_read = 2 * len(contents), 0
        self.root = tflite.Model.GetRootAs(contents)

    def model(self) -> Model:
        if self.root.Version() != SCHEMA_VERSION:
            raise InputError(f"TFLite schema version {self.root.Version()} is not supported. Convert the model again.")
        if self.root.SubgraphsLength():
            self._spend(operators := self.root.Subgraphs(0).OperatorsLength())
            check_operation_count(operators)
        self.codes = [(self._code_name(code), code.Version()) for code in self._tables(self.root, "OperatorCodes")]
        self.buffers = [self._buffer(buffer) for buffer in self._tables(self.root, "Buffers")]
        self.signatures = {each.SubgraphIndex(): each for each in reversed(self._tables(self.root, "SignatureDefs"))}
        subgraphs = tuple(
            self._subgraph(each, index) for index, each in enumerate(self._tables(self.root, "Subgraphs"))
        )
        if not subgraphs:
            raise ValueError
        return Model(subgraphs, tuple(self._text(each.Name()) for each in self._tables(self.root, "Metadata")))

    def _buffer(self, buffer: Any) -> bytes:
        if buffer.Offset() <= 1:
            return self._bytes(buffer, "Data")
        self._spend(buffer.Size())
        return bytes(struct.unpack_from(f"{buffer.Size()}s", self.contents, buffer.Offset())[0])

    def _subgraph(self, subgraph: Any, index: int) -> Subgraph:
        tensors = [self._tensor(tensor) for tensor in self._tables(subgraph, "Tensors")]
        signature = self.signatures.get(index)
        input_names, output_names = (
            {tensors[each.TensorIndex()]: self._text(each.Name()) for each in self._tables(signature, side)}
            if signature
            else {}
            for side in ("Inputs", "Outputs")
        )
        return Subgraph(
            _pick(tensors, self._numbers(subgraph, "Inputs")),
            _pick(tensors, self._numbers(subgraph, "Outputs")),
            tuple(self._operator(operator, tensors) for operator in self._tables(subgraph, "Operators")),
            input_names,
            output_names,
        )

    def _tensor(self, tensor: Any) -> StoredTensor:
        quantization = tensor.Quantization() or tflite.QuantizationParameters.GetRootAs(_EMPTY_TABLE)
        return StoredTensor(
            name=self._text(tensor.Name()),
            element=_names(tflite.TensorType).get(tensor.Type(), f"of type number {tensor.Type()}").lower(),
            shape=self._numbers(tensor, "Shape"),
            open_axes=tuple(axis for axis, length in enumerate(self._numbers(tensor, "ShapeSignature")) if length < 0),
            scales=self._numbers(quantization, "Scale"),
            zero_points=self._numbers(quantization, "ZeroPoint"),
            quantized_axis=quantization.QuantizedDimension(),
            contents=self.buffers[tensor.Buffer()] if tensor.Buffer() else b"",
            sparsity=self._sparsity(tensor.Sparsity()) if tensor.Sparsity() else None,
            is_variable=tensor.IsVariable(),
            unsupported_feature=_unsupported_feature(tensor, quantization),
        )

    def _sparsity(self, sparsity: Any) -> Sparsity:
        levels = tuple(map(self._level, self._tables(sparsity, "DimMetadata")))
        return Sparsity(self._numbers(sparsity, "TraversalOrder"), self._numbers(sparsity, "BlockMap"), levels)

    def _level(self, level: Any) -> Level:
        if level.Format() == tflite.DimensionType.DENSE:
            return Level(level.DenseSize())
        if level.Format() != tflite.DimensionType.SPARSE_CSR:
            raise ValueError
        return Level(level.DenseSize(), self._indices(level, "ArraySegments"), self._indices(level, "ArrayIndices"))

    def _indices(self, level: Any, field: str) -> Array:
        kind, table = _names(tflite.SparseIndexVector).get(getattr(level, f"{field}Type")()), getattr(level, field)()
        if kind in (None, "NONE") or table is None:
            raise ValueError
        vector = getattr(tflite, str(kind))()
        vector.Init(table.Bytes, table.Pos)
        self._spend(count := vector.ValuesLength())
        return np.array(vector.ValuesAsNumpy() if count else (), np.int64)

    def _operator(self, operator: Any, tensors: Sequence[StoredTensor]) -> Operator:
        code, version = self.codes[operator.OpcodeIndex()]
        inputs = self._numbers(operator, "Inputs")
        return Operator(
            code,
            version,
            inputs=tuple(None if index == _OMITTED else _pick(tensors, [index])[0] for index in inputs),
            outputs=_pick(tensors, self._numbers(operator, "Outputs")),
            intermediates=_pick(tensors, self._numbers(operator, "Intermediates")),
            options=self._options(operator),
            custom_options=self._bytes(operator, "CustomOptions"),
        )

    def _code_name(self, code: Any) -> str:
        # The library's accessor sees only the old one-byte field for low numbers; writers may fill either.
        table = code._tab
        wide = struct.unpack_from("<i", table.Bytes, table.Pos + table.Offset(10))[0] if table.Offset(10) else 0
        number = max(wide, code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return f"CUSTOM:{self._text(code.CustomCode())}"
        return _names(tflite.BuiltinOperator).get(number, f"operator number {number}")

    def _options(self, operator: Any) -> dict[str, Option]:
        kind, table = operator.BuiltinOptionsType(), operator.BuiltinOptions()
        if not kind or table is None:
            return {}
        if kind not in _names(tflite.BuiltinOptions):
            return {"table type": Option(kind, is_default=False)}
        options_class = getattr(tflite, _names(tflite.BuiltinOptions)[kind])
        stored, defaults = options_class(), options_class.GetRootAs(_EMPTY_TABLE)
        stored.Init(table.Bytes, table.Pos)
        options = {}
        for name, accessor in option_fields(options_class).items():
            value, default = (self._field(each, accessor) for each in (stored, defaults))
            options[name] = Option(value, value == default)
        for index in _unknown_fields(table, _field_count(options_class)):
            options[f"field {index}"] = Option("a value from a later TFLite schema", is_default=False)
        return options

    def _field(self, table: Any, accessor: str) -> Any:
        if hasattr(table, f"{accessor}AsNumpy"):
            return self._numbers(table, accessor)
        value = getattr(table, accessor)()
        return self._text(value) if value is None or isinstance(value, bytes) else value

    def _tables(self, table: Any, field: str) -> list[Any]:
        count = getattr(table, f"{field}Length")()
        self._spend(count)
        self.tables_read += count
        check_count("tensors, operators and buffers", self.tables_read, MAX_RECORDS)
        return [getattr(table, field)(index) for index in range(count)]

    def _numbers(self, table: Any, field: str) -> tuple[Any, ...]:
        self._spend(count := getattr(table, f"{field}Length")())
        check_count("numbers in one list", count, MAX_RECORDS)
        return tuple(getattr(table, f"{field}AsNumpy")().tolist()) if count else ()

    def _bytes(self, table: Any, field: str) -> bytes:
        self._spend(count := getattr(table, f"{field}Length")())
        return bytes(getattr(table, f"{field}AsNumpy")()) if count else b""

    def _text(self, raw: bytes | None) -> str:
        self._spend(len(raw or b""))
        text = (raw or b"").decode(errors="replace")
        return text if text.isprintable() else "".join(char if char.isprintable() else "?" for char in text)

    def _spend(self, items: int) -> None:
        """Tables may share their contents, so a small damaged file can describe any amount."""
        self.items_left -= items
        if self.items_left < 0:
            raise ValueError


def _unsupported_feature(tensor: Any, quantization: Any) -> str:
    if quantization.DetailsType():
        return "block-wise or custom quantization. Quantize it per tensor or per channel"
    if _unknown_fields(tensor._tab, _TENSOR_FIELDS):
        return "a property from a later TFLite schema, such as an external buffer. Export one self-contained file"
    return ""


@cache
def option_fields(options_class: type) -> Mapping[str, str]:
    """The schema's name for each field of an options table, with the name of its accessor."""
    helpers = re.compile(r"_|Init$|GetRootAs|.*(BufferHasIdentifier|AsNumpy|Length|IsNone)$")
    accessors = [name for name in vars(options_class) if not helpers.match(name)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower(): name for name in accessors}


@cache
def _field_count(options_class: type) -> int:
    """Deprecated fields have no accessor, so only the function that starts a table knows how many there are."""

    class Counter:
        def StartObject(self, count: int) -> None:  # noqa: N802
            self.count = count

    getattr(tflite, f"{options_class.__name__}Start")(counter := Counter())
    return counter.count


def _unknown_fields(table: Any, known: int) -> list[int]:
    """The indices of the fields that are set in a table, past those that the schema has."""
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    count = struct.unpack_from("<H", table.Bytes, vtable)[0] // 2 - 2
    return [index for index in range(known, count) if table.Offset(4 + 2 * index)]


def _pick(tensors: Sequence[StoredTensor], indices: Sequence[int]) -> tuple[StoredTensor, ...]:
    if min(indices, default=0) < 0:
        raise IndexError
    return tuple(tensors[index] for index in indices)


@cache
def _names(enumeration: type) -> Mapping[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}
