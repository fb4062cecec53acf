"""Generates a firmware project around one or more models."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from aotc.api.devices import board_of, interface_of, require_fit
from aotc.api.generated import write_generated
from aotc.api.pipeline import Model, build
from aotc.api.saving import save_bytes
from aotc.device.project import project_files
from aotc.errors import InputError
from aotc.formats import ProjectFormat, find_format
from aotc.ir import Graph
from aotc.options import Options
from aotc.records import read_versioned

_EDITABLE_RECORD, _RECORD_VERSION = ".aotc-editable.json", 1


@dataclass(frozen=True)
class Project:
    board: str
    names: tuple[str, ...]  # of the models, as the C has them
    arena_bytes: int  # shared by them all
    kept: tuple[Path, ...]  # the user's own files, which aotc would otherwise have changed


def project(
    models: Model | Sequence[Model | tuple[str, Model]],
    output: Path | str,
    options: Options | None = None,
    *,
    format: str = ProjectFormat.PLATFORMIO,
    **overrides: Any,
) -> Project:
    """A model can be given as (name, model). Otherwise a lone one takes the option `name`, and others their file's."""
    options, directory = (options or Options()).updated(overrides), Path(output)
    layout, board = find_format(ProjectFormat, format), board_of(options)
    builds = [build(model, replace(options, name=name)) for name, model in _named(models, options)]
    require_fit(board, builds, extra_ram=sum(built.signature.memory.state for built in builds))
    sources: dict[str, str] = {}
    for built in builds:
        if clash := {name.lower() for name in sources} & {name.lower() for name in built.files}:
            raise InputError(f"Two models would both write {min(clash)}. Name them apart, as in NAME=model.tflite.")
        sources |= built.files
    files = project_files(layout, board, list(map(interface_of, builds)), sources, options.cflags)
    write_generated(directory, files.generated, owner="firmware-project")
    return Project(
        board.name,
        tuple(built.options.name for built in builds),
        max(built.signature.memory.arena for built in builds),
        kept=_write_editable(directory, files.editable),
    )


def _named(models: Model | Sequence[Model | tuple[str, Model]], options: Options) -> list[tuple[str, Model]]:
    listed = [models] if isinstance(models, Model) else models
    if not listed:
        raise InputError("A project needs at least one model.")
    return [
        each if isinstance(each, tuple) else (options.name if len(listed) == 1 else _name_after(each, index), each)
        for index, each in enumerate(listed)
    ]


def _name_after(model: Model, index: int) -> str:
    stem = str(index) if isinstance(model, Graph) else Path(model).stem
    name = "_".join(re.findall(r"[A-Za-z0-9]+", stem))[:48]
    return name if name[:1].isalpha() else f"model_{name}"


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents.replace(b"\r\n", b"\n")).hexdigest()  # Git may have changed the line endings


def _write_editable(directory: Path, files: Mapping[str, str]) -> tuple[Path, ...]:
    """Writes each file unless the user has made it their own, and returns those that they have."""
    written: dict[str, Any] = {}
    with suppress(InputError):
        written = read_versioned(directory / _EDITABLE_RECORD, _RECORD_VERSION)
    kept = []
    for name, text in files.items():
        path, wanted = directory / name, _digest(text.encode())
        present = _digest(path.read_bytes()) if path.is_file() else None
        if present not in (None, wanted, written.get(name)):
            kept.append(path)
            continue
        if present != wanted:
            save_bytes(path, text.encode())
        written[name] = wanted
    for name in {"src/main.c", "src/main.cpp"} - files.keys():  # two mains would not link
        if (path := directory / name).is_file() and _digest(path.read_bytes()) == written.pop(name, None):
            path.unlink()
    save_bytes(directory / _EDITABLE_RECORD, json.dumps({"version": _RECORD_VERSION} | written, indent=2).encode())
    return tuple(kept)
