"""The command line. Each module here that has a `command` is one, and is a thin shell over a function of `aotc`."""

import importlib
import pkgutil
import signal
import sys
from typing import Annotated

import typer

import aotc
from aotc.cli.common import say
from aotc.cli.help import PlainHelpCommand

_EXIT_INTERRUPTED, _EXIT_TERMINATED = 130, 143


def _show_version(is_asked: bool) -> None:
    if is_asked:
        say(f"aotc {aotc.__version__}")
        raise typer.Exit


def _top_level(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Compile quantized neural networks to standalone C for microcontrollers, and prove the result.

    Exit codes: 0 fine, 1 outputs differ, 2 bad usage or input, 3 over a budget, 4 a tool, port or board failed.
    """


def application() -> typer.Typer:
    app = typer.Typer(
        callback=_top_level,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for module in pkgutil.iter_modules(__path__):
        if command := getattr(importlib.import_module(f"{__name__}.{module.name}"), "command", None):
            summary = command.__doc__.splitlines()[0]
            app.command(module.name, cls=PlainHelpCommand, short_help=summary)(command)
    return app


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_EXIT_TERMINATED))  # unwinds, so that nothing is left behind
    try:
        application()(prog_name="aotc")
    except aotc.AotcError as error:
        say(f"error: {error}", is_error=True)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
