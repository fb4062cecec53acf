"""Generates a firmware project around one or more models."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.api.devices import board_of, interface_of, require_fit
from aotc.compiler.generated import write_generated
from aotc.compiler.pipeline import Model, build
from aotc.device.project import project_files
from aotc.encoding import decode
from aotc.errors import InputError
from aotc.formats import ProjectFormat, find_format
from aotc.ir import Graph
from aotc.options import Options


@dataclass(frozen=True)
class Project:
    board: str
    names: tuple[str, ...]  # of the models, as the C has them
    arena_bytes: int  # shared by them all
    kept: tuple[Path, ...]  # the user's own files, which aotc would otherwise have changed
    notes: tuple[str, ...]


def project(
    models: Model | Sequence[Model | tuple[str, Model]],
    output: Path | str,
    options: Options | None = None,
    *,
    format: str = ProjectFormat.PLATFORMIO,
    by_model: Mapping[str, Options] | None = None,
    **overrides: Any,
) -> Project:
    """A model can be given as (name, model). Otherwise a lone one takes the option `name`, and others their file's.

    `by_model` has options for the models of those names, in place of `options`.
    """
    shared, layout = options or Options(), find_format(ProjectFormat, format)
    named = _named(models, shared.updated(overrides))
    own = [(by_model or {}).get(name, shared).updated({**overrides, "name": name}) for name, _ in named]
    if len({(each.board, each.target, each.cflags) for each in own}) > 1:
        raise InputError("The models of a project share one image, so give them one board or target, and one cflags.")
    options, board = own[0], board_of(own[0])
    builds = [build(model, each) for (_, model), each in zip(named, own, strict=True)]
    states = [built.signature.memory.state for built in builds]
    require_fit(board, builds, extra_ram=sum(states) - max(states))  # each model has its own
    sources: dict[str, str] = {}
    for built in builds:
        if clash := {name.lower() for name in sources} & {name.lower() for name in built.files}:
            raise InputError(f"Two models would both write {min(clash)}. Name them apart, as in NAME=model.tflite.")
        sources |= built.files
    linked = list(dict.fromkeys(Path(file) for each in own for file in each.link))
    sources |= _linked_sources([path for path in linked if path.suffix == ".c"], sources)
    notes = [f"{built.options.name}: {note}" for built in builds for note in built.notes]
    notes += [f"Add {path} to the build file: only C is copied in." for path in linked if path.suffix != ".c"]
    files = project_files(layout, board, list(map(interface_of, builds)), sources, options.cflags)
    written = write_generated(Path(output), files.generated, "firmware-project", files.editable)
    return Project(
        board.name,
        tuple(built.options.name for built in builds),
        max(built.signature.memory.arena for built in builds),
        kept=written.kept,
        notes=(*notes, *written.notes),
    )


def _linked_sources(link: Sequence[Path], taken: Collection[str]) -> dict[str, str]:
    """The C of custom operators is copied in, with the headers beside it that it includes."""
    sources, pending = dict[str, str](), list(link)
    for path in pending:
        if not path.is_file():
            raise InputError(f"{path}, which was to be linked, is not a file.")
        if path.name in taken or path.name in sources:
            raise InputError(f"The project would hold two files named {path.name}. Rename {path}.")
        sources[path.name] = text = decode(path.read_bytes())
        included = (path.with_name(name) for name in re.findall(r'#\s*include\s*"([\w.-]+\.h)"', text))
        pending += [header for header in included if header.is_file() and header not in pending]
    return sources


def _named(models: Model | Sequence[Model | tuple[str, Model]], options: Options) -> list[tuple[str, Model]]:
    listed = [models] if isinstance(models, Model) else models
    if not listed:
        raise InputError("A project needs at least one model. Give its file, or a [models.NAME] table in aotc.toml.")
    return [
        each if isinstance(each, tuple) else (options.name if len(listed) == 1 else _name_after(each, index), each)
        for index, each in enumerate(listed)
    ]


def _name_after(model: Model, index: int) -> str:
    stem = str(index) if isinstance(model, Graph) else Path(model).stem
    name = "_".join(re.findall(r"[A-Za-z0-9]+", stem))[:48]
    return name if name[:1].isalpha() else f"model_{name}"
