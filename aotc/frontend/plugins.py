"""Loads the Python files and packages that define custom operators, and has the frontends convert what they claim."""

import dataclasses
import hashlib
import importlib.metadata
import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import ModuleType

from aotc.errors import InputError
from aotc.ir import Op, operators
from aotc.ops.custom import CustomOp

ENTRY_POINT_GROUP = "aotc.plugins"


def load_plugins(paths: Iterable[str | Path] = ()) -> None:
    """Also takes in the installed plugins, and the operators that the running program has defined itself."""
    _load_installed()
    for path in map(Path, paths):
        _load_file(path)
    for kind in operators().values():
        if issubclass(kind, CustomOp):
            _check(kind)
            _claim(kind)


@cache
def _load_installed() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        _run(f"{entry.name} ({entry.value})", entry.load)


def _load_file(path: Path) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"The plugin {path} cannot be read: {error.strerror}.") from None
    module = ModuleType(f"aotc_plugin_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(path), module  # where dataclasses look for annotations
    _run(str(path), lambda: exec(compile(source, path, "exec"), vars(module)))
    if not any(inspect.isclass(each) and each in operators().values() for each in vars(module).values()):
        raise InputError(f"The plugin {path} defines no operator. Subclass aotc.plugin.CustomOp, and set `name`.")


def _run(plugin: str, load: Callable[[], object]) -> None:
    try:
        load()
    except Exception as error:
        places = [
            f", line {frame.lineno}" for frame in traceback.extract_tb(error.__traceback__) if frame.filename == plugin
        ]
        raise InputError(f"The plugin {plugin}{''.join(places[-1:])} fails: {type(error).__name__}: {error}") from None


def _check(kind: type[CustomOp]) -> None:
    operands, fields = kind.signature().parameters, {field.name for field in dataclasses.fields(kind)}
    annotated = {name for name, hint in inspect.get_annotations(kind).items() if "ClassVar" not in str(hint)}
    rules = {
        "a name of letters, digits and underscores": re.fullmatch(r"[A-Za-z]\w*", kind.name, re.ASCII),
        "the decorator @dataclass(frozen=True, kw_only=True)": annotated <= fields,
        "the methods infer and reference": kind.infer is not Op.infer and kind.reference is not CustomOp.reference,
        "either c_template or c_function": bool(kind.c_template) != bool(kind.c_function),
        "a c_function that is a C identifier": re.fullmatch(r"[A-Za-z_]\w*", kind.c_function or "_", re.ASCII),
        "nhwc_inputs that is a tuple of names of infer's parameters": set(kind.nhwc_inputs) <= operands.keys(),
    }
    if missing := [rule for rule, holds in rules.items() if not holds]:
        raise InputError(f"The custom operator {kind.name!r} needs {', and '.join(missing)}.")


def _claim(kind: type[CustomOp]) -> None:
    # Imported on demand, since each format's library takes a noticeable time to load.
    if kind.onnx:
        importlib.import_module("aotc.frontend.onnx.converters.custom").claim(kind)
    if kind.tflite:
        importlib.import_module("aotc.frontend.tflite.converters.custom").claim(kind)
