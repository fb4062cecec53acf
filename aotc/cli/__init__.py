"""The command line. Each module here that has a `command` is one, and is a thin shell over a function of `aotc`."""

import atexit
import gc
import importlib
import pkgutil
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import aotc
from aotc.cli.help import PlainHelpCommand
from aotc.cli.terminal import say
from aotc.reads import writing_depfile

_EXIT_SIGNALLED = 128  # plus the signal's number, as a shell reports it
# Between collections. Nearly all that a compile makes lives to its end, and Python's 700 cost a sixth of its time.
GC_ALLOCATIONS = 200_000


def _show_version(is_asked: bool) -> None:
    if is_asked:
        say(f"aotc {aotc.__version__}")
        raise typer.Exit


def _top_level(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    depfile: Annotated[
        Path | None, typer.Option(metavar="TARGET.d", help="Write a Make rule: TARGET depends on every file read.")
    ] = None,
) -> None:
    """Compile trained neural networks to standalone C for microcontrollers, and prove the result.

    Exit codes: 0 fine, 1 outputs differ, 2 bad usage or input, 3 over a budget, 4 a tool, port or board failed.
    """
    if depfile:
        context.with_resource(writing_depfile(depfile))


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
    gc.set_threshold(GC_ALLOCATIONS)
    atexit.register(gc.freeze)  # which spares the last collection
    for ending in (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")):
        if signal.getsignal(ending) is signal.SIG_DFL:  # nohup has one ignored
            signal.signal(ending, lambda number, _: sys.exit(_EXIT_SIGNALLED + number))  # unwinds, and so cleans up
    try:
        application()(prog_name="aotc")
    except aotc.AotcError as error:
        say(f"error: {error}", is_error=True)
        sys.exit(error.exit_code)
    except OSError as error:  # such as a full disk under the standard output
        say(f"error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}.", is_error=True)
        sys.exit(aotc.ToolError.exit_code)
    except KeyboardInterrupt:
        sys.exit(_EXIT_SIGNALLED + signal.SIGINT)
