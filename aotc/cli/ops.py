"""aotc ops"""

from typing import Annotated

import typer

from aotc.cli.common import say


def command(name: Annotated[str | None, typer.Argument(help="One operator of the IR.")] = None) -> None:
    """List the supported operators, with their attributes and restrictions.

    Example: aotc ops conv2d
    """
    from aotc.api.operators import describe_operators

    say(describe_operators(name))
