"""aotc image"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import aotc
from aotc.cli.common import COMPILING, JsonFlag, ModelArgument, with_options
from aotc.cli.terminal import progress_bar, say, say_json
from aotc.options import Group, Options


@with_options(*COMPILING, Group.BUILD)
def command(
    model: ModelArgument,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    slot: Annotated[str, typer.Option(metavar="ADDRESS:BYTES", help="Its place in flash, such as 0x08040000:128K.")],
    options: Options,
    model_version: Annotated[int, typer.Option(metavar="N", help="Your own number. Firmware takes the highest.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Build a model as one binary image, to update it in the field without new firmware.

    Example: aotc image model.tflite --target cortex-m4 --name net --slot 0x08040000:128K --model-version 2 -o update
    """
    with progress_bar("Compiling") as progress:
        imaged = aotc.image(model, output, options, slot=slot, model_version=model_version, progress=progress)
    if as_json:
        say_json(asdict(imaged))
        return
    say(f"Wrote {', '.join(path.name for path in imaged.files)} to {output}.")
    for line in (str(imaged.header), *imaged.notes):
        say(line)
