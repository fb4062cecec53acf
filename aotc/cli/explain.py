"""aotc explain"""

from dataclasses import asdict
from typing import Annotated

import typer

import aotc
from aotc.cli.common import COMPILING, JsonFlag, ModelArgument, with_options
from aotc.cli.terminal import progress_bar, say, say_json
from aotc.options import Options


@with_options(*COMPILING)
def command(
    model: ModelArgument,
    layer: Annotated[str, typer.Argument(help="A layer's name in the model, or a part of it that no other has.")],
    options: Options,
    as_json: JsonFlag = False,
) -> None:
    """Follow a layer through the passes to its kernel, its buffers and its lines of C.

    Example: aotc explain model.tflite conv2d_1 --target cortex-m4
    """
    with progress_bar("Compiling"):
        explanation = aotc.explain(model, layer, options)
    if as_json:
        say_json(asdict(explanation))
    else:
        say(str(explanation))
