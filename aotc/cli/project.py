"""aotc project"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import aotc
from aotc.cli.common import COMPILING, JsonFlag, with_options
from aotc.cli.terminal import progress_bar, say, say_json
from aotc.formats import ProjectFormat
from aotc.options import Group, Options


@with_options(*COMPILING, Group.BUILD)
def command(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Each a file, or NAME=FILE.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    options: Options,
    format: Annotated[ProjectFormat, typer.Option(help="The build system.")] = ProjectFormat.PLATFORMIO,
    as_json: JsonFlag = False,
) -> None:
    """Generate a firmware project that builds, flashes and answers `aotc verify`.

    Example: aotc project wake=wake.tflite gesture=gesture.onnx --board nucleo-f401re --format make -o firmware
    """
    with progress_bar("Compiling"):
        project = aotc.project(list(map(_model, models)), output, options, format=format)
    if as_json:
        say_json(asdict(project))
        return
    say(f"Wrote a {format} project for {project.board} to {output}. Its README.md says how to build it.")
    say(f"Models: {', '.join(project.names)}. Arena: {project.arena_bytes:,} bytes.")
    for note in project.notes:
        say(note)
    for path in project.kept:
        say(f"Kept your own {path}. Delete it to get a fresh one.")


def _model(argument: str) -> Path | tuple[str, Path]:
    named = None if Path(argument).exists() else re.fullmatch(r"(\w+)=(.+)", argument)
    return (named[1], Path(named[2])) if named else Path(argument)
