"""Reads arrays from .npy, .npz, CSV and raw files. Nothing is unpickled."""

import io
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aotc.data.columns import LABEL_KEYS, cases_in, labels_in
from aotc.data.foreign import ARCHIVE, refuse_foreign, refuse_known_format
from aotc.data.raw import named_type, read_raw
from aotc.data.tables import read_table
from aotc.downloads import refuse_stand_in
from aotc.encoding import decode
from aotc.errors import InputError, naming
from aotc.ir import Array, Tensor

MAX_DATA_BYTES, MAX_TEXT_BYTES = 1 << 31, 1 << 27
ONLY_ARRAY = "arr_0"

_TEXT_SUFFIXES, _RAW_SUFFIXES = (".csv", ".tsv", ".txt"), (".bin", ".raw")
_SAMPLE_BYTES = 1 << 16
_NUMBERS = r"[-+.,;|\"\[\]eE\s0-9]"
_LINE_OF_NUMBERS = re.compile(rf"(?=.{{0,4}}[0-9])(?:[\r\n]{_NUMBERS}{{5}}|\A{_NUMBERS}{{5,}}+(?<=[\r\n]))", re.DOTALL)


@dataclass(frozen=True)
class Arrays:
    by_name: dict[str, Array]
    notes: tuple[str, ...] = ()


def load_arrays(path: Path, tensor: Tensor | None = None, time_axis: int | None = None) -> Arrays:
    """CSV and raw files have no shape of their own, and take that of the input `tensor`. With none, they are labels.

    If that is a stream along a `time_axis`, a table with a line for each moment is one recording.
    """
    with naming(path):
        contents, suffix = _read(path), path.suffix.lower()
        refuse_stand_in(contents, "data")
        is_text = _is_text(contents, suffix)
        if not is_text:
            refuse_known_format(contents)
        if contents.startswith((b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")):
            return Arrays(_from_numpy(contents))
        refuse_foreign(contents, "" if suffix in _TEXT_SUFFIXES + _RAW_SUFFIXES else suffix, is_text=is_text)
        if suffix in (".npy", ".npz"):
            raise InputError("It is not an .npy or .npz file. Save the data with numpy.save or numpy.savez.")
        if is_text and suffix in _RAW_SUFFIXES:
            raise InputError("It is named as raw data, and holds text. End its name in .csv.")
        is_table = is_text or suffix in _TEXT_SUFFIXES
        arrays = _from_text(contents, path, tensor, time_axis) if is_table else _from_raw(contents, path, tensor)
    return Arrays(arrays.by_name, tuple(f"In {path}, {note}" for note in arrays.notes))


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
    return contents


def _require_size(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"It holds more than {limit >> 20:,} MB of data. Split it, or give a sample.")


def _is_text(contents: bytes, suffix: str) -> bool:
    """Raw bytes are often printable by chance, so the less that the name says, the more the text must."""
    text = decode(contents[:_SAMPLE_BYTES]).rstrip("\x1a")
    if re.search(r"[\0-\x08\x0e-\x1f]", text):
        return False
    if suffix in _TEXT_SUFFIXES or _LINE_OF_NUMBERS.search(text):
        return True
    is_ascii = text.isascii() and b"\0" not in contents[:4]
    is_numbers = re.fullmatch(f"{_NUMBERS}+", text) and re.search("[0-9]", text)
    return suffix not in _RAW_SUFFIXES and bool(is_numbers or (is_ascii and len(text) >= 8))


def _from_numpy(contents: bytes) -> dict[str, Array]:
    try:
        with warnings.catch_warnings(action="ignore"):
            loaded = np.load(io.BytesIO(contents), allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {ONLY_ARRAY: loaded}
            _require_size(sum(member.file_size for member in loaded.zip.infolist()), MAX_DATA_BYTES)
            if arrays := {key: array for key, array in loaded.items() if isinstance(array, np.ndarray)}:
                return arrays
            raise InputError(ARCHIVE if loaded else "It is empty.")
    except InputError:
        raise
    except Exception as error:  # zipfile, its codecs and numpy's header parser have no error type in common
        raise InputError(f"numpy cannot read it ({error}). Save it again, as plain numeric arrays.") from None


def _from_text(contents: bytes, path: Path, tensor: Tensor | None, time_axis: int | None) -> Arrays:
    _require_size(len(contents), MAX_TEXT_BYTES)
    try:
        table = read_table(decode(contents))
    except InputError as error:
        cure = " If it is raw data, end its name in .bin." * (path.suffix.lower() not in _TEXT_SUFFIXES)
        raise InputError(f"{error}{cure}") from None
    if tensor is None:
        return Arrays({ONLY_ARRAY: labels_in(table)}, table.notes)
    if time_axis is not None and 1 < tensor.shape[time_axis] == tensor.type.elements / table.values.shape[1]:
        moment = tensor.type.with_shape([size for axis, size in enumerate(tensor.shape) if axis != time_axis])
        values, _, notes = cases_in(table, Tensor(tensor.name, moment))
        recording = np.moveaxis(values.reshape(-1, *moment.shape), 0, time_axis)
        return Arrays({ONLY_ARRAY: _typed(recording, named_type(path))}, notes)
    values, labels, notes = cases_in(table, tensor)
    arrays = {ONLY_ARRAY: _typed(_in_cases(values, tensor), named_type(path))}
    return Arrays(arrays if labels is None else arrays | {LABEL_KEYS[0]: labels}, notes)


def _from_raw(contents: bytes, path: Path, tensor: Tensor | None) -> Arrays:
    values, notes = read_raw(contents, path, tensor)
    return Arrays({ONLY_ARRAY: _in_cases(values, tensor) if tensor else values}, notes)


def _in_cases(values: Array, tensor: Tensor) -> Array:
    return values.reshape(tensor.shape if values.size == tensor.type.elements else (-1, *tensor.shape))


def _typed(values: Array, named: str | None) -> Array:
    """Text has no type: spreadsheets write 1.0 as 1, and numpy.savetxt writes 1 as 1.0."""
    if named and np.dtype(named).kind == "f":
        return values
    with np.errstate(invalid="ignore"):
        whole = values.astype(named or np.int64)
    if named and (whole != values).any():
        raise InputError(f"It is named as {named}, and holds {values[whole != values][0]:g}.")
    return whole if (whole == values).all() else values
