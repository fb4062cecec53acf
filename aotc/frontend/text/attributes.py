"""Attribute values as text. A value's type hint alone says how it is read, so operators need no code here."""

import base64
import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np

from aotc.errors import unknown
from aotc.frontend.attributes import field_hints, is_required
from aotc.frontend.text.tokens import Cursor, ParseError


def format_value(value: object) -> str:
    match value.item() if isinstance(value, np.generic) else value:
        case None | bool() as word:
            return str(word).lower()
        case Enum() as member:
            return member.name.lower()
        case float() as number:
            return _format_float(number)
        case int() | str() as plain:
            return json.dumps(plain)
        case bytes() as raw:
            return f'"{base64.b64encode(raw).decode()}"'
        case tuple() as items:
            return f"({', '.join(map(format_value, items))})"
    return f"{{{', '.join(format_fields(value))}}}"


def format_fields(record: Any, spell: Callable[[Any], str] = format_value) -> list[str]:
    """`name=value` for each field of a dataclass that is not at its default."""
    texts = {field: spell(getattr(record, field.name)) for field in dataclasses.fields(record)}
    return [
        f"{field.name}={text}"
        for field, text in texts.items()
        if field.default is dataclasses.MISSING or text != format_value(field.default)
    ]


def _format_float(number: float) -> str:
    """Scales are mostly float32 numbers, which a suffix lets us write in half the digits."""
    with np.errstate(over="ignore"):
        narrow = np.float32(number)
    return min(repr(number), f"{narrow!s}f", key=len) if float(narrow) == number else repr(number)


def read_value(cursor: Cursor, hint: Any) -> Any:
    if get_origin(hint) in (Union, UnionType):
        return _read_alternative(cursor, get_args(hint))
    if get_origin(hint) is tuple:
        return _read_tuple(cursor, get_args(hint))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return _read_choice(cursor, {name.lower(): member for name, member in hint.__members__.items()})
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return read_record(cursor, hint, "{}", hint.__name__)
    if hint not in _READERS:
        raise cursor.error(f"An attribute of type {hint} cannot be written as text.", cursor.next)
    return _READERS[hint](cursor)


def read_record(
    cursor: Cursor,
    record: type[Any],
    brackets: str,
    title: str,
    read_other: Callable[[], bool] = lambda: False,
    read: Callable[[Cursor, Any], Any] = read_value,
) -> Any:
    """A dataclass, from `name=value` items in brackets. `read_other` may claim an item first."""
    start, hints = cursor.next, field_hints(record)
    values: dict[str, object] = {}

    def read_item() -> None:
        if read_other():
            return
        name = cursor.take("word", "an attribute's name")
        if name.text not in hints:
            problem = unknown("attribute", name.text, hints) if hints else f"{title} has no attributes."
            raise cursor.error(str(problem), name)
        if name.text in values:
            raise cursor.error(f"{name.text} is given twice.", name)
        cursor.expect("=")
        values[name.text] = read(cursor, hints[name.text])

    cursor.enclosed(brackets, read_item)
    for field in dataclasses.fields(record):
        if field.name not in values and is_required(field):
            raise cursor.error(f"{title} needs a value for {field.name}.", start)
    with cursor.blaming(start):
        return record(**values)


def read_int(cursor: Cursor) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,20}", cursor.next.text):
        raise cursor.expected("an integer")
    return int(cursor.advance().text)


def read_float(cursor: Cursor) -> float:
    text = cursor.take("number", "a number").text
    with np.errstate(over="ignore"):
        return float(np.float32(text[:-1])) if text.endswith("f") and not text.endswith("inf") else float(text)


def read_bytes(cursor: Cursor) -> bytes:
    token = cursor.next
    try:
        return base64.b64decode(cursor.string(), validate=True)
    except ValueError:
        raise cursor.error("This string is not base64.", token) from None


def _read_choice(cursor: Cursor, choices: Mapping[str, object]) -> object:
    if cursor.next.text not in choices:
        raise cursor.expected(" or ".join(choices))
    return choices[cursor.advance().text]


def _read_tuple(cursor: Cursor, hints: tuple[Any, ...]) -> tuple[object, ...]:
    if hints[1:] == (...,):
        return tuple(cursor.enclosed("()", lambda: read_value(cursor, hints[0])))
    start, remaining = cursor.next, iter(hints)
    items = cursor.enclosed("()", lambda: read_value(cursor, next(remaining, hints[-1])))
    if len(items) != len(hints):
        raise cursor.error(f"Expected {len(hints)} values, but found {len(items)}.", start)
    return tuple(items)


def _read_alternative(cursor: Cursor, hints: tuple[Any, ...]) -> object:
    """The first of a union's types that reads, or else the error of the one that read furthest."""
    start, failures = cursor.next, []
    for hint in hints:
        cursor.next = start
        try:
            return read_value(cursor, hint)
        except ParseError as error:
            failures.append((cursor.next.offset, error))
    raise max(failures, key=lambda failure: failure[0])[1]


_READERS: dict[object, Callable[[Cursor], object]] = {
    int: read_int,
    float: read_float,
    bytes: read_bytes,
    str: Cursor.string,
    bool: lambda cursor: _read_choice(cursor, {"true": True, "false": False}),
    NoneType: lambda cursor: _read_choice(cursor, {"none": None}),
}
