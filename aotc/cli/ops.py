"""aotc ops"""

from dataclasses import asdict
from typing import Annotated

import typer

from aotc.cli.common import JsonFlag, with_options
from aotc.cli.terminal import say, say_json
from aotc.options import Options


@with_options("plugin")
def command(
    options: Options,
    name: Annotated[str | None, typer.Argument(help="An operator of the IR, of TFLite, of ONNX or of PyTorch.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the supported operators, or show one with its restrictions, its kernels and where each is defined.

    Example: aotc ops conv2d
    """
    from aotc.api.operators import find_operators, operator_page, supported_codes
    from aotc.frontend.plugins import load_plugins

    load_plugins(options.plugin)
    if as_json:
        found = [asdict(each) | {"signature": each.signature} for each in find_operators(name)]
        say_json({"operators": found} | ({} if name else supported_codes()))
    else:
        say("\n\n".join(map(str, find_operators(name))) if name else operator_page())
