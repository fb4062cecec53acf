"""What the commands share: flags derived from `Options`, and a few others."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from aotc.options import CONFIG_NAME, GOALS, Group, Options

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A .tflite, .onnx or .aotc file.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ReportFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write an HTML page on where the RAM, flash and cycles go.")
]
InputFiles = Annotated[
    list[Path] | None,
    typer.Option("--input", "-i", metavar="FILE", help="An .npz file, or an .npy, CSV or raw file for each input."),
]
IndependentFlag = Annotated[
    bool, typer.Option("--independent", help="Reset a model's state before each case, instead of running a sequence.")
]
JunitFile = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write a JUnit XML report.")]
COMPILING = (Group.MODEL, Group.CODE, Group.MEMORY)
RUNNING = (*COMPILING, Group.BUILD, Group.LINK)

Command = Callable[..., None]


def with_options(*groups: Group) -> Callable[[Command], Command]:
    """Fills a command's parameter `options` from aotc.toml, overridden by a flag for each option of these groups."""
    chosen = [field for field in fields(Options) if field.metadata["group"] in groups]
    config_flag = typer.Option("--config", metavar="FILE", help=f"Read options from this file, not {CONFIG_NAME}.")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(config: Path | None, **arguments: Any) -> None:
            given = {field.name: arguments.pop(field.name) for field in chosen}
            overrides = {name: value for name, value in given.items() if value not in (None, [])}
            command(**arguments, options=Options.load(config).updated(overrides))

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
        parameters = [
            *(each.replace(kind=inspect.Parameter.KEYWORD_ONLY) for each in own),
            *(_optional(field.name, _flag(field)) for field in chosen),
            _optional("config", Annotated[Path | None, config_flag]),
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _optional(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _flag(field: Field[Any]) -> Any:
    """A flag that is not given is None, so that the file's value stands."""
    name, details = field.name.replace("_", "-"), field.metadata
    kinds: dict[Any, Any] = {bool: bool, int | None: int, tuple[str, ...]: list[str]}
    flag = typer.Option(
        f"--{name}/--no-{name}" if field.type is bool else f"--{name}",
        *filter(None, [details["short"]]),
        help=details["help"],
        metavar=details["metavar"] or None,
        autocompletion=_completer(field.name) if field.name in ("target", "board", "optimize") else None,
        rich_help_panel=details["group"].value,
        show_default=field.default if isinstance(field.default, str) and field.default else False,
    )
    return Annotated[kinds.get(field.type, str) | None, flag]


def _completer(option: str) -> Callable[[], list[str]]:
    def values() -> list[str]:
        from aotc.targets.boards import shipped_names
        from aotc.targets.cores import TARGETS

        return {"target": list(TARGETS), "board": shipped_names(), "optimize": list(GOALS)}[option]

    return values
