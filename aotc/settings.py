"""Reads aotc.toml: keys for everything, and tables that narrow them to a command or to a model."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from aotc.errors import InputError, naming, unknown
from aotc.options import CONFIG_NAME, Options
from aotc.records import convert, read_versioned

Table = dict[str, Any]

_VERSION = 1
# The flags of each command that are not fields of `Options`.
COMMAND_KEYS = {
    "boards": "json",
    "check": "input labels cases max_flash max_ram max_cycles min_accuracy baseline max_growth save_baseline "
    "junit json",
    "compile": "output format agent report json",
    "explain": "json",
    "hook": "output",
    "image": "output slot model_version json",
    "inspect": "json",
    "ops": "json",
    "opt": "passes layout output",
    "profile": "input report json",
    "project": "output format json",
    "quantize": "output report json",
    "run": "input output dequantize independent json",
    "verify": "input labels cases independent every_layer save_input image junit report json",
}
_ALL_COMMAND_KEYS = " ".join(COMMAND_KEYS.values())
_OPTION_KEYS = [each.name for each in fields(Options)]


@dataclass(frozen=True)
class _Scope:
    """The whole file, or one model's table."""

    shared: Table = field(default_factory=dict)
    by_command: dict[str, Table] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, file: Path) -> Self:
        by_command = {}
        for command in table.keys() & COMMAND_KEYS:
            if command in _ALL_COMMAND_KEYS.split() and not isinstance(table[command], dict):
                continue  # a word may name both a command and a key
            own = convert(table[command], Table, command)
            with naming(f"[{command}]"):
                by_command[command] = _checked(own, COMMAND_KEYS[command], file)
        shared = {key: value for key, value in table.items() if key not in by_command}
        return cls(_checked(shared, _ALL_COMMAND_KEYS, file), by_command)


@dataclass(frozen=True)
class Settings:
    file: Path = Path(CONFIG_NAME)
    project: _Scope = field(default_factory=_Scope)
    models: dict[str, _Scope] = field(default_factory=dict)
    model_files: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path | str | None = None) -> Self:
        """From a file, or else from the aotc.toml in the current folder or the nearest one above, if there is one."""
        if path is None:
            candidates = (folder / CONFIG_NAME for folder in (Path.cwd(), *Path.cwd().parents))
            path = next(filter(Path.is_file, candidates), None)
        if path is None:
            return cls()
        table = read_versioned(file := Path(path), _VERSION, is_optional=True)
        models, model_files = {}, {}
        with naming(file):
            for name, contents in convert(table.pop("models", {}), Table, "models").items():
                own = {"name": name} | convert(contents, Table, f"models.{name}")
                with naming(f"[models.{name}]"):
                    model_files[name] = file.parent / _file_name(own.pop("model", None))
                    models[name] = _Scope.of(own, file)
            return cls(file, _Scope.of(table, file), models, model_files)

    def find_model(self, argument: Path | str, name: str | None = None) -> tuple[Path, str | None]:
        """The file and the table that are meant by a model's file or by its table's name.

        A file with no table of its own, such as a newly trained one, takes that of the `name` that it is given.
        """
        path = Path(argument)
        if str(argument) in self.models and not path.is_file():
            return self.model_files[str(argument)], str(argument)
        tables = [key for key, file in self.model_files.items() if os.path.realpath(file) == os.path.realpath(path)]
        if name in (tables or self.models):
            return path, name
        if tables[1:]:
            raise InputError(
                f"{self.file} has several tables for {path}. Give one's name instead: {', '.join(tables)}."
            )
        return path, next(iter(tables), None)

    def options(self, command: str | None = None, model: str | None = None) -> Options:
        options = Options()
        for table, _ in self._tables(command, model):
            options = options.updated_from_file(_options_in(table), self.file)
        return options

    def values(self, key: str, command: str, model: str | None) -> list[tuple[Any, bool]]:
        """Each value of a key, the one that wins last, and whether it was written for this command alone."""
        return [(table[key], is_own) for table, is_own in self._tables(command, model) if key in table]

    def _tables(self, command: str | None, model: str | None) -> Iterator[tuple[Table, bool]]:
        for scope in (self.project, *([self.models[model]] if model else [])):
            yield scope.shared, False
            yield scope.by_command.get(command or "", {}), True


def _checked(table: Mapping[str, Any], command_keys: str, file: Path) -> Table:
    """With its keys in one spelling. The command that takes a flag of its own checks that one's value."""
    known = dict.fromkeys([*_OPTION_KEYS, *command_keys.split()])
    values: Table = {}
    for spelling, value in table.items():
        if (key := spelling.replace("-", "_")) not in known:
            raise unknown("option", spelling, (each.replace("_", "-") for each in known))
        values[key] = value
    Options().updated_from_file(_options_in(values), file)
    return values


def _options_in(table: Table) -> Table:
    return {key: value for key, value in table.items() if key in _OPTION_KEYS}


def _file_name(model: object) -> str:
    if not isinstance(model, str) or not model or "\0" in model:
        raise InputError('It must name its file, as in: model = "wake.tflite"')
    return model
