"""aotc hook"""

from pathlib import Path
from typing import Annotated

import typer

import aotc
from aotc.cli.common import with_options
from aotc.cli.terminal import say
from aotc.formats import HookFormat


@with_options()
def command(
    format: Annotated[HookFormat, typer.Argument(help="The build system.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")] = Path(),
) -> None:
    """Write the script by which CMake or PlatformIO recompiles a model whenever it changes.

    Example: aotc hook cmake -o firmware
    """
    say(f"Wrote {aotc.hook(format, output)}. Its first lines say how to use it.")
