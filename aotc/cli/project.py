"""aotc project"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import aotc
from aotc.cli.common import COMPILING, JsonFlag, with_options
from aotc.cli.terminal import progress_bar, say, say_json
from aotc.formats import ProjectFormat
from aotc.options import Group, Options

if TYPE_CHECKING:
    from aotc.configuration import Configuration


@with_options(*COMPILING, Group.BUILD)
def command(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    configuration: "Configuration",
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL", help="A file, NAME=FILE, or a name in aotc.toml. Default: all of those."),
    ] = None,
    format: Annotated[ProjectFormat, typer.Option(help="The build system.")] = ProjectFormat.PLATFORMIO,
    as_json: JsonFlag = False,
) -> None:
    """Generate a firmware project that builds, flashes and answers `aotc verify`.

    Example: aotc project wake=wake.tflite gesture=gesture.onnx --board nucleo-f401re --format make -o firmware
    """
    settings, options = configuration.settings, configuration.options()
    listed, by_model = list[Path | tuple[str, Path]](), dict[str, Options]()
    for name, argument in map(_named, models or settings.models):
        path, table = settings.find_model(argument, name)
        if table:
            name = name or configuration.options(table).name
            by_model[name] = configuration.options(table)
        listed.append((name, path) if name else path)
    with progress_bar("Compiling"):
        project = aotc.project(listed, output, options, format=format, by_model=by_model)
    if as_json:
        say_json(asdict(project))
        return
    say(f"Wrote a {format} project for {project.board} to {output}. Its README.md says how to build it.")
    say(f"Models: {', '.join(project.names)}. Arena: {project.arena_bytes:,} bytes.")
    for note in project.notes:
        say(note)
    for path in project.kept:
        say(f"Kept your own {path}. Delete it to get a fresh one.")


def _named(argument: str) -> tuple[str | None, str]:
    named = None if Path(argument).exists() else re.fullmatch(r"(\w+)=(.+)", argument)
    return (named[1], named[2]) if named else (None, argument)
