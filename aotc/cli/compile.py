"""aotc compile"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import aotc
from aotc.cli.common import COMPILING, JsonFlag, ModelArgument, ReportFile, with_options
from aotc.cli.terminal import progress_bar, say, say_json
from aotc.formats import LibraryFormat
from aotc.options import Group, Options


@with_options(*COMPILING, Group.INSIGHT)
def command(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    options: Options,
    format: Annotated[LibraryFormat, typer.Option(help="Lay it out as a library for this.")] = LibraryFormat.C,
    agent: Annotated[
        bool, typer.Option(show_default=False, help="Add the library that answers `aotc verify`.")
    ] = False,
    report: ReportFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Compile a model to standalone C.

    Example: aotc compile model.tflite --target cortex-m4 --name net -o generated
    """
    with progress_bar("Compiling") as progress:
        compiled = aotc.compile(model, output, options, format=format, agent=agent, report=report, progress=progress)
    if as_json:
        say_json(asdict(compiled))
        return
    memory = compiled.signature.memory
    state = f", state {memory.state:,}" if memory.state else ""
    copied = f", code and constants {memory.copied:,}" if memory.copied else ""
    say(f"Wrote {', '.join(path.name for path in compiled.files)} to {output}, for {compiled.signature.target}.")
    say(f"RAM    {memory.ram:,} bytes: arena {memory.arena:,}{state}{copied}, stack at most {memory.stack:,}")
    say(
        f"Flash  about {memory.flash_estimate:,} bytes: constants {memory.constants - memory.external:,}, "
        f"code an estimated {memory.code_estimate:,}"
    )
    if memory.external:
        say(f"External flash  {memory.external:,} bytes of constants")
    for note in compiled.notes:
        say(note)
