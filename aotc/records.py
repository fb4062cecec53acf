"""Reads TOML and JSON files into dataclasses, checking every key and type."""

import json
import re
import reprlib
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from aotc.errors import InputError, naming, unknown

_Record = TypeVar("_Record")
_MAX_BYTES = 16 << 20
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", tuple: "a list"}


def decode_text(contents: bytes, errors: str = "strict") -> str:
    """UTF-8, or Unicode as Windows saves it: with a byte order mark, or in UTF-16."""
    return contents.decode("utf-16" if contents[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors)


def _read_table(path: Path) -> dict[str, Any]:
    """TOML or JSON. Errors omit the path."""
    try:
        with path.open("rb") as file:
            if len(contents := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise InputError(f"It is over {_MAX_BYTES >> 20} MB, which is too large for a file of settings.")
        text = decode_text(contents)
        return dict(json.loads(text) if text.lstrip().startswith("{") else tomllib.loads(text))
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("It is not Unicode text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        cure = "Strings need quotes; put Windows paths in single ones."
        raise InputError(f"It is not valid TOML: {error}. {cure}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is damaged: {error}.") from None


def read_versioned(path: Path, newest: int, key: str = "version", *, is_optional: bool = False) -> dict[str, Any]:
    """A file's table less its version, which may be any from 1 to `newest`."""
    with naming(path):
        data = _read_table(path)
        if key not in data and not is_optional:
            raise InputError(f"It must state its format at the top: {key} = {newest}")
        stated = data.pop(key, 1)
        if not re.fullmatch(r"[1-9][0-9]{0,8}", str(stated)):
            raise InputError(
                f"Its {key}, {reprlib.repr(stated)}, is no version of this format. Write: {key} = {newest}"
            )
        if int(stated) > newest:
            raise InputError(f"It is of version {stated}, and this aotc reads versions up to {newest}. Upgrade aotc.")
    return data


def to_record(kind: type[_Record], data: Mapping[str, Any], path: Path, /, **given: object) -> _Record:
    """Builds the dataclass `kind` from what was read from `path`. The fields in `given` are not the file's to set."""
    with naming(path):
        return _record(kind, data, "", given)


def _record(kind: type[_Record], data: Mapping[str, Any], prefix: str, given: Mapping[str, object]) -> _Record:
    assert is_dataclass(kind)
    hints, wanted = get_type_hints(kind), {field.name: field for field in fields(kind) if field.name not in given}
    for key in data.keys() - wanted.keys():
        raise unknown("key", prefix + key, (prefix + name for name in wanted))
    for name, field in wanted.items():
        if name not in data and field.default is MISSING and field.default_factory is MISSING:
            raise InputError(f"The key {prefix + name!r} is missing.")
    return kind(**given, **{key: _convert(hints[key], value, prefix + key) for key, value in data.items()})


def _convert(hint: Any, value: Any, key: str) -> Any:
    if isinstance(hint, UnionType):
        if value is None:
            return None
        (hint,) = set(get_args(hint)) - {NoneType}
    kind = get_origin(hint) or hint
    if is_dataclass(kind) and isinstance(value, dict):
        return _record(hint, value, f"{key}.", {})
    if kind is dict and isinstance(value, dict):
        return {name: _convert(get_args(hint)[1], item, f"{key}.{name}") for name, item in value.items()}
    if kind is tuple and isinstance(value, list):
        return tuple(_convert(get_args(hint)[0], item, f"{key}[{index}]") for index, item in enumerate(value))
    if type(value) is int and not 0 <= value < 1 << 63:
        raise InputError(f"{key} is negative or far too large.")
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise InputError(f"{key} must be {_KINDS.get(kind, 'a table')}, not {reprlib.repr(value)}.")
