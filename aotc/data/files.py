"""Reads arrays from .npy, .npz, CSV and raw files. Nothing is unpickled."""

import io
import math
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.data.tables import read_table
from aotc.downloads import refuse_stand_in
from aotc.errors import InputError, naming
from aotc.ir import Array, DType, Tensor
from aotc.records import decode_text

MAX_DATA_BYTES, MAX_TEXT_BYTES = 1 << 31, 1 << 27
LABEL_KEYS = ("labels", "label", "y")
ONLY_ARRAY = "arr_0"

_LABEL_COLUMNS = (*LABEL_KEYS, "class", "target")
_TEXT_SUFFIXES, _RAW_SUFFIXES = (".csv", ".tsv", ".txt"), (".bin", ".raw")
_TYPES_IN_NAMES = ("int8", "uint8", "int16", "int32", "int64", "float32")
_DECODE_IT = "Prepare it as you did for training, and save the array with numpy.save."
_OTHER_FORMATS = {
    rb"\x89PNG|\xff\xd8\xff[\xdb\xe0\xe1]|GIF8|BM.{4}\0{4}": f"This is an image file. {_DECODE_IT}",
    rb"RIFF.{4}WAVE|fLaC|OggS": f"This is a sound file. {_DECODE_IT}",
    rb"\x80[\x04\x05]\x95|PK\x03\x04.{26}[\w.-]+/data\.pkl": "This is a pickle. Save the arrays with numpy.savez.",
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_|_rels/|docProps/|xl/|mimetype)": "Save this spreadsheet as CSV.",
}


@dataclass(frozen=True)
class Arrays:
    by_name: dict[str, Array]
    notes: tuple[str, ...] = ()


def load_arrays(path: Path, tensor: Tensor | None = None) -> Arrays:
    """CSV and raw files have no shape of their own, and take that of the input `tensor`."""
    with naming(path):
        contents, suffix = _read(path), path.suffix.lower()
        if contents.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")):
            return Arrays(_from_numpy(contents))
        if suffix in (".npy", ".npz"):
            raise InputError("It is not an .npy or .npz file. Save the data with numpy.save or numpy.savez.")
        if suffix in _TEXT_SUFFIXES or (suffix not in _RAW_SUFFIXES and _is_text(contents)):
            return _from_text(contents, path, tensor)
        return Arrays({ONLY_ARRAY: _from_raw(contents, path, tensor)})


def _read(path: Path) -> bytes:
    try:
        _require_size(path.stat().st_size, MAX_DATA_BYTES)
        if path.is_char_device():
            raise InputError("It is a device. Save the data in a file.")
        contents = path.read_bytes()
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from None
    if not contents:
        raise InputError("It is empty.")
    refuse_stand_in(contents, "data")
    for signature, message in _OTHER_FORMATS.items():
        if re.match(signature, contents[:256], re.DOTALL):
            raise InputError(message)
    return contents


def _require_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"It holds more than {limit >> 20:,} MB of data. Split it, or give a sample.")


def _is_text(contents: bytes) -> bool:
    return (
        re.sub(r"\s", "", text := decode_text(contents[:1024], "replace")[:-1]).isprintable() and "\ufffd" not in text
    )


def _named_type(path: Path) -> str | None:
    """That of x.int8.bin or x.float32.csv."""
    return next((word for word in path.name.lower().split(".")[1:] if word in _TYPES_IN_NAMES), None)


def _from_numpy(contents: bytes) -> dict[str, Array]:
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = np.load(io.BytesIO(contents), allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {ONLY_ARRAY: loaded}
            _require_size(sum(member.file_size for member in loaded.zip.infolist()), MAX_DATA_BYTES)
            return {key: array for key, array in loaded.items() if isinstance(array, np.ndarray)}
    except InputError:
        raise
    except Exception as error:  # zipfile, its codecs and numpy's header parser have no error type in common
        raise InputError(f"numpy cannot read it ({error}). Save it again, as plain numeric arrays.") from None


def _from_text(contents: bytes, path: Path, tensor: Tensor | None) -> Arrays:
    _require_size(len(contents), MAX_TEXT_BYTES)
    table, arrays = read_table(decode_text(contents, "replace")), {}
    values, columns = table.values, table.values.shape[1]
    labelled = [index for index, name in enumerate(table.heading) if name.lower() in _LABEL_COLUMNS]
    if labelled and columns > 1 and (tensor is None or columns == tensor.type.elements + 1):
        arrays[LABEL_KEYS[0]], values = values[:, labelled[-1]], np.delete(values, labelled[-1], axis=1)
    if tensor:
        values = _typed(_shaped_by_rows(values, tensor), _named_type(path))
    return Arrays({ONLY_ARRAY: values, **arrays}, tuple(f"In {path}, {note}" for note in table.notes))


def _shaped_by_rows(values: Array, tensor: Tensor) -> Array:
    """A row is a whole case, or one step along the outer axes of one, such as a time step or a line of pixels."""
    (rows, columns), elements = values.shape, tensor.type.elements
    if values.size % elements or columns not in {
        math.prod(tensor.shape[axis:]) for axis in range(len(tensor.shape) + 1)
    }:
        raise InputError(
            f"It has {rows:,} rows of {columns:,} numbers, and {tensor.name!r} has the shape {list(tensor.shape)}. "
            f"Give a row of {elements:,} for each case. A further column may be headed 'label'."
        )
    return _in_cases(values, tensor)


def _in_cases(values: Array, tensor: Tensor) -> Array:
    return values.reshape(tensor.shape if values.size == tensor.type.elements else (-1, *tensor.shape))


def _typed(values: Array, named: str | None) -> Array:
    """Text has no type: spreadsheets write 1.0 as 1, and numpy.savetxt writes 1 as 1.0."""
    if named == DType.FLOAT32:
        return values
    with np.errstate(invalid="ignore"):
        whole = values.astype(named or np.int64)
    if named and (whole != values).any():
        raise InputError(f"It is named as {named}, and holds {values[whole != values][0]:g}.")
    return whole if (whole == values).all() else values


def _from_raw(contents: bytes, path: Path, tensor: Tensor | None) -> Array:
    named = _named_type(path)
    dtype = np.dtype(named or (tensor.type.dtype.numpy if tensor else np.uint8)).newbyteorder("<")
    case_bytes = dtype.itemsize * (tensor.type.elements if tensor else 1)
    if len(contents) % case_bytes:
        raise InputError(
            f"Read as raw {dtype.name}, its {len(contents):,} bytes are no whole number of cases of {case_bytes:,}. "
            f"Give .npy, .npz, CSV or raw data. If it is raw, of another type, say so in its name: {path.stem}.TYPE.bin"
        )
    values = np.frombuffer(contents, dtype)
    if tensor is None:
        return values
    could_be_floats = len(contents) % (4 * tensor.type.elements) == 0 and values.any()
    if not named and could_be_floats and _looks_like_floats(contents) != (dtype.kind == "f"):
        other = "int8" if dtype.kind == "f" else "float32"
        raise InputError(
            f"{tensor.name!r} is {dtype.name}, and these bytes look more like {other}. "
            f"Say which they are in the file's name: {path.stem}.{dtype.name}.bin or {path.stem}.{other}.bin"
        )
    return _in_cases(values, tensor)


def _looks_like_floats(contents: bytes) -> bool:
    """Real data keeps to a small part of float32's range of exponents, and other bytes do not."""
    words = np.frombuffer(contents, "<u4") << 1  # less the sign
    exponents = (words[words != 0] >> 24).astype(int) - 127
    return bool(np.count_nonzero(np.abs(exponents) < 30) > 0.9 * exponents.size)
