"""What the commands share: flags derived from `Options`, and a few others."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from aotc.errors import InputError
from aotc.options import CONFIG_NAME, GOALS, Group, Options

if TYPE_CHECKING:
    from aotc.configuration import Configuration

ModelArgument = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help=f"A .tflite, .onnx, .pt2 or .aotc file, or a model's name in {CONFIG_NAME}."),
]
JsonFlag = Annotated[bool, typer.Option("--json/--no-json", show_default=False, help="Print the result as JSON.")]
ReportFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write an HTML page on where the RAM, flash and cycles go.")
]
InputFiles = Annotated[
    list[Path] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="FILE",
        help="A sound, a picture, a folder of them, or arrays in .npz, .npy, CSV or raw.",
    ),
]
IndependentFlag = Annotated[
    bool,
    typer.Option(
        "--independent/--no-independent",
        show_default=False,
        help="Reset a model's state before each case, instead of running a sequence.",
    ),
]
LabelsFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The class of each case, or the names of a folder's classes.")
]
CaseCount = Annotated[
    int | None, typer.Option(metavar="N", help="How many cases to generate (3), or to take from --input (all).")
]
JunitFile = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write a JUnit XML report.")]
COMPILING = (Group.MODEL, Group.CODE, Group.MEMORY)
RUNNING = (*COMPILING, Group.BUILD, Group.LINK)

Command = Callable[..., None]


def with_options(*wanted: Group | str) -> Callable[[Command], Command]:
    """Adds a flag for each option of these groups or names, and has aotc.toml supply any flag that is not given.

    The command may take `options`, which are those of its `model`, and the whole `configuration`.
    """
    chosen = [field for field in fields(Options) if {field.metadata["group"], field.name} & set(wanted)]
    config_flag = typer.Option("--config", metavar="FILE", help=f"Read options from this file, not {CONFIG_NAME}.")

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command).parameters
        own = {name: each for name, each in declared.items() if name not in ("options", "configuration")}

        @functools.wraps(command)
        def run(context: typer.Context, config: Path | None, **arguments: Any) -> None:
            from aotc.configuration import Configuration
            from aotc.settings import Settings

            given = {field.name: arguments.pop(field.name) for field in chosen}
            overrides = {name: value for name, value in given.items() if value not in (None, [])}
            configuration = Configuration(Settings.read(config), str(context.command.name), overrides)
            table = None
            if "model" in own:
                arguments["model"], table = configuration.settings.find_model(arguments["model"], given.get("name"))
            arguments |= _from_file(context, own, configuration, table)
            supplied = {"options": configuration.options(table), "configuration": configuration}
            command(**arguments, **{name: value for name, value in supplied.items() if name in declared})

        parameters = [
            inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context),
            *map(_own, own.values()),
            *(_optional(field.name, _flag(field)) for field in chosen),
            _optional("config", Annotated[Path | None, config_flag]),
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _from_file(
    context: typer.Context, own: Mapping[str, inspect.Parameter], configuration: "Configuration", table: str | None
) -> dict[str, Any]:
    """The file's value for each of the command's own flags that was not given."""
    from aotc.configuration import Flag

    given = {name for name in own if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"}
    if "save_baseline" in given:  # else the file's baseline could be neither made nor replaced
        given.add("baseline")
    values = {}
    for each in context.command.params:
        if each.name in own and each.name not in given and each.param_type_name == "option":
            key, parameter = each.opts[0].removeprefix("--"), own[each.name]
            flag = Flag(key.replace("-", "_"), get_args(parameter.annotation)[0], each.metavar)
            if (value := configuration.value(flag, table)) is not None:
                values[each.name] = value
            elif parameter.default is parameter.empty:
                raise InputError(f"Missing option '--{key}'. Give it, or put the key {key} in {CONFIG_NAME}.")
    return values


def _own(parameter: inspect.Parameter) -> inspect.Parameter:
    """No flag is required on the command line, since the file may supply it."""
    hint, details = get_args(parameter.annotation)
    if parameter.default is parameter.empty and isinstance(details, typer.models.OptionInfo):
        return _optional(parameter.name, Annotated[hint | None, details])
    return parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)


def _optional(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _flag(field: Field[Any]) -> Any:
    """A flag that is not given is None, so that the file's value stands."""
    name, details = field.name.replace("_", "-"), field.metadata
    kinds: dict[Any, Any] = {bool: bool, int | None: int, float | None: float, tuple[str, ...]: list[str]}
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
