"""Making an operator from loosely typed values, such as a Python caller's or a model file's."""

import dataclasses
import numbers
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from aotc.errors import InputError, unknown
from aotc.ir import DType, Op

_Op = TypeVar("_Op", bound=Op)


def field_hints(record: type[Any]) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {field.name: hints[field.name] for field in dataclasses.fields(record)}


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is field.default_factory is dataclasses.MISSING


def make_operator(kind: type[_Op], values: Mapping[str, object]) -> _Op:
    """Lists become tuples, strings become members of enumerations, and so on, as each field's type asks."""
    hints, attributes = field_hints(kind), {}
    for name, value in values.items():
        if name not in hints:
            raise unknown(f"attribute of {kind.name}", name, hints)
        try:
            attributes[name] = coerce(value, hints[name])
        except (TypeError, ValueError):
            raise InputError(f"The {name} of {kind.name} must be {describe(hints[name])}, not {value!r}.") from None
    if missing := [field.name for field in dataclasses.fields(kind) if is_required(field) and field.name not in values]:
        raise InputError(f"{kind.name} needs a value for {' and '.join(missing)}.")
    return kind(**attributes)


def coerce(value: Any, hint: Any) -> Any:
    """Raises TypeError or ValueError if the value is not of that kind."""
    value, parts = value.tolist() if isinstance(value, np.ndarray | np.generic) else value, get_args(hint)
    if get_origin(hint) in (Union, UnionType):
        for part in parts:
            with suppress(TypeError, ValueError):
                return coerce(value, part)
    elif get_origin(hint) is tuple and isinstance(value, list | tuple | range):
        hints = parts[:1] * len(value) if parts[1:] == (...,) else parts
        return tuple(coerce(item, each) for item, each in zip(value, hints, strict=True))
    elif hint is DType and not isinstance(value, str | NoneType):
        return DType(np.dtype(value).name)
    elif isinstance(hint, type) and issubclass(hint, Enum):
        return hint[value.upper()] if isinstance(value, str) and value.upper() in hint.__members__ else hint(value)
    elif (hint is float and isinstance(value, numbers.Real)) or (hint is bool and value in (0, 1)):
        return hint(value)
    elif isinstance(hint, type) and isinstance(value, hint):
        return value
    raise TypeError


def describe(hint: Any) -> str:
    """A type hint in words that suit an error or a help text."""
    if get_origin(hint) in (Union, UnionType):
        return " or ".join(map(describe, get_args(hint)))
    if get_origin(hint) is tuple:
        return f"({', '.join(map(describe, get_args(hint)))})"
    if isinstance(hint, type) and issubclass(hint, Enum):
        return " | ".join(repr(member.value) for member in hint)
    return {...: "...", NoneType: "None"}.get(hint) or str(getattr(hint, "__name__", hint))
