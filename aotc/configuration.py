"""Joins a command's flags with aotc.toml. A flag wins over the file."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import EnumType
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from aotc.errors import InputError, naming
from aotc.formats import LibraryFormat, ProjectFormat, find_format
from aotc.options import Options
from aotc.records import convert
from aotc.settings import Settings


@dataclass(frozen=True)
class Flag:
    """One of a command's own, which is no field of `Options`."""

    key: str
    hint: Any
    metavar: str | None


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    command: str
    overrides: Mapping[str, Any]  # the options that were given as flags

    def options(self, model: str | None = None) -> Options:
        """`model` names a table of the file."""
        return self.settings.options(self.command, model).updated(self.overrides)

    def value(self, flag: Flag, model: str | None) -> Any:
        """What the file gives a flag, or None."""
        for value, is_own in reversed(self.settings.values(flag.key, self.command, model)):
            if is_own or not _is_for_another_command(flag, value):
                with naming(self.settings.file):
                    return self._converted(value, flag.hint, flag.key.replace("_", "-"))
        return None

    def _converted(self, value: Any, hint: Any, key: str) -> Any:
        if get_origin(hint) in (Union, UnionType):
            (hint,) = set(get_args(hint)) - {NoneType}
        if get_origin(hint) is list:
            items = value if isinstance(value, list) else [value]
            return [self._converted(item, get_args(hint)[0], key) for item in items]
        if hint in (bool, int):
            return convert(value, hint, key)
        text = str(value) if type(value) in (int, float) else convert(value, str, key)  # a size may be a bare number
        if "\0" in text:
            raise InputError(f"{key} holds a null character.")
        if isinstance(hint, EnumType):
            return find_format(hint, text)  # type: ignore[arg-type]
        return self.settings.file.parent / text if hint is Path else text


def _is_for_another_command(flag: Flag, value: Any) -> bool:
    """Two flags take other values in one command than in the next."""
    if flag.key == "format":
        return value in [*LibraryFormat, *ProjectFormat] and value not in list(flag.hint)
    return flag.key == "output" and flag.metavar == "FILE" and not Path(str(value)).suffix
