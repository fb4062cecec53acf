"""Reads TOML and JSON files into dataclasses, checking every key and type."""

import json
import re
import reprlib
import tomllib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from aotc.encoding import decode
from aotc.errors import InputError, naming, unknown

Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]

_Record = TypeVar("_Record")
_MAX_BYTES = 16 << 20
_KINDS = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a fraction",
    "str": "text",
    "array": "a list",
    "object": "a table",
}


def _read_table(path: Path) -> dict[str, Any]:
    """TOML or JSON. Errors omit the path."""
    try:
        with path.open("rb") as file:
            if len(contents := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
                raise InputError(f"It is over {_MAX_BYTES >> 20} MB, which is too large for a file of settings.")
        text = decode(contents, "strict")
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
        _refuse_unknown_keys(data, msgspec.inspect.type_info(kind), reserved=given)
        return convert({**data, **given}, kind)


def convert(value: object, kind: type[_Record], key: str = "") -> _Record:
    """`value` as that type, or an error in the words of a file's author."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
    key = (key + place.rstrip("`")).lstrip(".")
    if missing := re.search(r"missing required field `(\w+)`", problem):
        raise InputError(f"The key {f'{key}.{missing[1]}'.lstrip('.')!r} is missing. Add it.")
    if re.match(r"Expected `int` [<>]=", problem):
        raise InputError(f"{key} is negative or far too large.")
    if re.match(r"Expected `float` [<>]=", problem):
        raise InputError(f"{key} must be from 0 to 1.")
    problem = re.sub(r"`(\w+)[^`]*`", lambda name: _KINDS.get(name[1], name[1]), problem)
    raise InputError(f"{key} {problem.replace('Expected', 'must be').replace(', got', ', not')}.")


def _refuse_unknown_keys(
    value: object, kind: msgspec.inspect.Type, prefix: str = "", reserved: Container[str] = ()
) -> None:
    """msgspec passes over those of a dataclass, and a misspelt key must not go unnoticed."""
    match kind, value:
        case msgspec.inspect.UnionType(types=types), _:
            for each in types:
                _refuse_unknown_keys(value, each, prefix)
        case msgspec.inspect.VarTupleType(item_type=each), list() as items:
            for item in items:
                _refuse_unknown_keys(item, each, prefix)
        case msgspec.inspect.DictType(value_type=each), dict() as table:
            for key, item in table.items():
                _refuse_unknown_keys(item, each, f"{prefix}{key}.")
        case msgspec.inspect.DataclassType(fields=fields), dict() as table:
            known = {field.name: field.type for field in fields if field.name not in reserved}
            for key, item in table.items():
                if key not in known:
                    raise unknown("key", prefix + key, (prefix + name for name in known))
                _refuse_unknown_keys(item, known[key], f"{prefix}{key}.")
