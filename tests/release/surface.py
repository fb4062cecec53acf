"""aotc's public surface, as lines of text that one release records and all later ones must still offer.

A line that starts with "needs" is something that a caller must supply. Those may go, and may not be added.
"""

import dataclasses
import enum
import inspect
import json
import re
import runpy
import typing
from functools import cached_property
from pathlib import Path
from types import NoneType, UnionType

import numpy as np
import pytest
import typer

import aotc
from aotc import pytest_plugin
from aotc.cli import application
from aotc.ir import Graph
from tests.support.commands import aotc_command

_PROTOCOLS = ("__bool__", "__len__", "__iter__", "__array__")
_DECLARATIONS = {
    ".h": r"^#define (\w+)|^(?!typedef)(\w[^=\n]*?\(.*\))",
    ".hpp": r"^ *(class \w+|using .*;|static constexpr \w+ \w+|template <.*> struct .* \w+|(?:template|void) .*\))",
    ".rs": r"^ *(pub type (?!Arena).*;|pub (?:type|struct) \w+|pub const [^=]*|pub fn [^{]*)",
}


def python_names():
    for module in (aotc, aotc.builder, aotc.plugin):
        for name in dir(module) if module is aotc.builder else module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def _described(path, thing):
    yield path
    if inspect.isclass(thing):
        yield from (f"{path} is {base.__name__}" for base in thing.__mro__ if issubclass(base, Exception))
        if dataclasses.is_dataclass(thing) and not any(each.name[0] == "_" for each in dataclasses.fields(thing)):
            yield from _parameters(path, thing)
        yield from _members(path, thing)
    elif inspect.isfunction(thing):
        yield from _parameters(path, thing)
        if path.count(".") == 1:  # what the builder's functions give is opaque, or is an Expression
            yield from _result(f"{path}()", typing.get_type_hints(thing).get("return"))


def _parameters(path, function):
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{path}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
            continue
        ways = [position] * (each.kind is not each.KEYWORD_ONLY) + [each.name] * (each.kind is not each.POSITIONAL_ONLY)
        yield f"{path}({' or '.join(map(str, ways))})"
        yield f"needs {path} {ways[-1]}" if each.default is each.empty else f"{path}({ways[-1]}={_plain(each.default)})"
        yield from (f"{path}({ways[-1]} takes {_plain(choice)})" for choice in _choices(each.annotation))


def _choices(hint):
    return [choice for each in (hint, *typing.get_args(hint)) if isinstance(each, enum.EnumType) for choice in each]


def _members(path, kind):
    inherited = dir(Exception) + dir(str) * issubclass(kind, str)
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for name in dict.fromkeys([*fields, *dir(kind)]):
        if (name[0] == "_" and name not in _PROTOCOLS) or (name in inherited and name not in fields):
            continue
        member = getattr(kind, name, None)
        yield f"{path}.{name}"
        if inspect.isroutine(member) and not isinstance(member, cached_property) and name[0] != "_":
            yield from _parameters(f"{path}.{name}", member)
        elif isinstance(member, int | str | enum.Enum) and name not in fields:
            yield f"{path}.{name} = {_plain(member)}"


def _result(path, hint):
    """A result's class may be renamed or moved, so its attributes are known by the way that leads to them."""
    origin, parts = typing.get_origin(hint), [part for part in typing.get_args(hint) if part is not ...]
    if origin in (UnionType, typing.Union):
        for part in parts:
            yield from _result(path, part)
    elif origin in (tuple, list, dict):
        yield f"{path} is {origin.__name__}"
        yield from _result(f"{path}[]", parts[-1])
    elif dataclasses.is_dataclass(hint) and hint is not Graph:  # which is only to be passed on
        yield from _members(path, hint)
        for name, each in typing.get_type_hints(hint).items():
            yield from _result(f"{path}.{name}", each)
    elif hint in (bool, int, float, str, Path):
        yield f"{path} is {hint.__name__}"


def _plain(value):
    return repr(value.value if isinstance(value, enum.Enum) else str(value) if isinstance(value, Path) else value)


def flags():
    root = typer.main.get_command(application())
    for path, command in {"aotc": root, **{f"aotc {name}": each for name, each in root.commands.items()}}.items():
        yield path
        hints = typing.get_type_hints(command.callback)
        arguments_first = sorted(command.params, key=lambda each: each.param_type_name == "option")
        for position, each in enumerate(arguments_first):
            is_option = each.param_type_name == "option"
            kind = "switch" if is_option and each.is_flag else "value"
            names = [*each.opts, *each.secondary_opts] if is_option else [f"argument {position}"]
            yield from (f"{path} {name} is a {kind}" for name in names)
            yield from (f"{path} {names[0]} takes {choice.value}" for choice in _choices(hints.get(each.name)))
            if each.multiple or each.nargs == -1:
                yield f"{path} {names[0]} repeats"
            if each.required:
                yield f"needs {path.replace(' ', '-')} {names[0]}"
            elif isinstance(each.default, str | Path) or each.default is True:
                yield f"{path} {names[0]} = {_plain(each.default)}"


def pytest_names():
    class Parser:
        def getgroup(self, name):
            return self

        def addoption(self, flag, action="store", **details):
            lines.append(f"pytest {flag} {action}")

        def addini(self, name, help):
            lines.append(f"pytest setting {name}")

    lines = []
    pytest_plugin.pytest_addoption(Parser())
    fixture = type(pytest.fixture(lambda: None))
    return lines + [f"pytest fixture {name}" for name, each in vars(pytest_plugin).items() if type(each) is fixture]


def json_keys(model, folder):
    np.save(data := folder / "x.npy", np.zeros(aotc.inspect(model).inputs[0].shape, np.int8))
    on_a_core = ["--target", "cortex-m4"]
    for arguments in (
        ["boards"],
        ["ops", "softmax"],
        ["ops"],
        ["inspect", model, *on_a_core],
        ["compile", model, *on_a_core, "-o", folder],
        ["explain", model, "conv2d_3", *on_a_core],
        ["project", model, "--board", "pico", "-o", folder / "project"],
        ["run", model, "--input", data],
        ["verify", model, *on_a_core, "--cases", 1],
        ["profile", model, *on_a_core],
        ["check", model, *on_a_core, "--max-ram", 1],
    ):
        yield from _keys(arguments[0], json.loads(aotc_command(*arguments, "--json").stdout))
    yield from _keys("NAME.json", json.loads((folder / "model.json").read_text()))


def _keys(path, value):
    if not isinstance(value, NoneType):
        yield f"{path} is {type(value).__name__}"
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    # These map the names of kernels and converters, which are no keys of the format.
    elif isinstance(value, dict) and not re.fullmatch(r"ops\.operators\[]\.(kernels|onnx|tflite)", path):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", item)


def emitted_names(model, model_with_state, folder):
    builds = {
        "plain": (model, {"agent": True}),
        "streamed": (model, {"stream_input": True}),
        "stateful": (model_with_state, {}),
    }
    for label, (source, options) in builds.items():
        output = folder / label
        compiled = aotc.compile(source, output, target="host", name="net", bindings="cpp,rust,python", **options)
        for file in compiled.files:
            path = f"{label}/{file.relative_to(output).as_posix()}"
            yield path
            if file.suffix == ".py":
                module = runpy.run_path(str(file))
                for name in ("INPUTS", "OUTPUTS", "Model", "Port"):
                    yield from _described(f"{path}:{name}", module[name])
            elif file.suffix in _DECLARATIONS:
                for match in re.finditer(_DECLARATIONS[file.suffix], file.read_text(), re.MULTILINE):
                    yield f"{path}: {match[match.lastindex].strip()}"
