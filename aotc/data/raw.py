"""Reads bare little-endian values, and the type that a file's name gives them."""

import re
from pathlib import Path

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array, Tensor

_TYPE = re.compile(r"(b?float|u?int|complex|b?fp?|[ius])(4|8|16|32|64|128)")
_LONG_FORMS = {"f": "float", "fp": "float", "i": "int", "s": "int", "u": "uint"}
_C_NAMES = {"double": "float64", "half": "float16", "float": "float32"}
_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64")
_LEAST_DOUBLES = 3  # fewer could be chance


def named_type(path: Path) -> str | None:
    """That of x.int8.bin, x.f64.bin or x.float32.csv."""
    named = _types_among(path.name.lower().split(".")[1:])
    if len(named) > 1 or not set(named) <= set(_TYPES):
        raise InputError(f"It is named as {' and '.join(named)}. Name it as one of: {', '.join(_TYPES)}.")
    return named[0] if named else None


def _types_among(words: list[str]) -> list[str]:
    matches = (_TYPE.fullmatch(_C_NAMES.get(word, word)) for word in words)
    return sorted({_LONG_FORMS.get(match[1], match[1]) + match[2] for match in matches if match})


def read_raw(contents: bytes, path: Path, tensor: Tensor | None) -> tuple[Array, tuple[str, ...]]:
    """The values, flat, and what the user should know of their type."""
    named = named_type(path)
    dtype = np.dtype(named or (tensor.type.dtype.numpy if tensor else np.uint8)).newbyteorder("<")
    case_bytes = dtype.itemsize * (tensor.type.elements if tensor else 1)
    if len(contents) % case_bytes:
        raise InputError(
            f"Read as raw {dtype.name}, its {len(contents):,} bytes are no whole number of cases of {case_bytes:,}. "
            f"Give .npy, .npz, CSV or raw data. If it is raw, of another type, say so in its name: {path.stem}.TYPE.bin"
        )
    values = np.frombuffer(contents, dtype)
    if named or tensor is None:
        return values, ()
    if other := _likelier_type(contents, dtype, tensor.type.elements):
        raise InputError(
            f"{tensor.name!r} is {dtype.name}, and these bytes look more like {other}. "
            f"Say which they are in the file's name: {path.stem}.{dtype.name}.bin or {path.stem}.{other}.bin"
        )
    # A type elsewhere in the name may as well be the model's, as in kws_int8_input.bin.
    mentioned = _types_among(re.split(r"[\W_]", path.stem.lower()))
    others = [each for each in mentioned if each in _TYPES and dtype.name not in mentioned]
    return values, tuple(f"the bytes were read as {dtype.name}. If they are {t}, name it NAME.{t}.bin." for t in others)


def _likelier_type(contents: bytes, dtype: np.dtype[np.generic], elements: int) -> str | None:
    """Real data keeps to a small part of a float's range of exponents, and other bytes do not."""
    if len(contents) % (4 * elements) or not (words := np.frombuffer(contents, "<u4")).any():
        return None
    if len(contents) % (8 * elements) == 0:
        low, high = words[::2], words[1::2]
        is_evidence = np.count_nonzero(high) >= _LEAST_DOUBLES and (high << 9).any()  # float32 0, 1, 0, 1 is none
        if is_evidence and _are_moderate(high, 11) and not _are_moderate(low, 8):
            return "float64"
    if _are_moderate(words, 8) == (dtype.kind == "f"):
        return None
    return "int8" if dtype.kind == "f" else "float32"


def _are_moderate(words: Array, exponent_bits: int) -> bool:
    """Whether nearly all that are not zero are, as the top words of floats, within a billionfold of 1."""
    unsigned = words << 1
    exponents = (unsigned[unsigned != 0] >> (32 - exponent_bits)).astype(int) - (2 ** (exponent_bits - 1) - 1)
    return bool(np.count_nonzero(np.abs(exponents) < 30) > 0.9 * exponents.size)
