"""aotc opt"""

from pathlib import Path
from typing import Annotated

import typer

from aotc.cli.common import ModelArgument, with_options
from aotc.options import Group, Options


@with_options(Group.MODEL)
def command(
    model: ModelArgument,
    options: Options,
    passes: Annotated[str, typer.Option(metavar="A,B", help="The passes to run, in order, or 'all'.")] = "",
    layout: Annotated[
        list[str] | None,
        typer.Option(metavar="[OPERATOR=]LAYOUT", help="What convert_layout converts to: nhwc, or nchw."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """Print a model as IR text, after running passes on it.

    Example: aotc opt model.onnx --passes convert_layout,fuse_tails
    """
    from aotc.api.optimizing import optimize
    from aotc.saving import save_bytes

    text = optimize(model, list(filter(None, passes.split(","))), options, tuple(layout or ()))
    if output is None:
        typer.echo(text, nl=False)
    else:
        save_bytes(output, text.encode())
