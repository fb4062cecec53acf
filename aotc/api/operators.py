"""The operator reference, derived from the definitions. docs/operators.md is a copy."""

import inspect
import re
import textwrap
from collections.abc import Iterable
from dataclasses import fields
from enum import Enum

import aotc.ops  # noqa: F401
from aotc.errors import unknown
from aotc.frontend.attributes import field_hints, is_required
from aotc.frontend.onnx.layer import converters as onnx_converters
from aotc.frontend.text.attributes import format_value
from aotc.frontend.tflite.layer import converters as tflite_converters
from aotc.frontend.tflite.versions import newest_version
from aotc.ir import DType, Op, operators

_WIDTH = 120
_BARE_POWER = re.compile(r"(`[^`]*`)|\d+\*\*-?\w+")  # which Markdown would take for bold, outside code

_INTRODUCTION = """# Operators

`aotc ops` writes this page from the operators' definitions. After changing one, run `aotc ops > docs/operators.md`.

A frontend turns each operator of its format into operators of the IR, whose restrictions then apply."""


def describe_operators(name: str | None = None) -> str:
    """Markdown on one operator of the IR, or on all of them and on what each frontend accepts."""
    if name is not None:
        if name not in operators():
            raise unknown("operator", name, sorted(operators()))
        return _section(operators()[name])
    tflite = (f"`{code}` ({newest_version(code)})" for code in sorted(tflite_converters()))
    return "\n\n".join(
        [
            _INTRODUCTION,
            "## TFLite\n\nEach with its newest known version. `CALL_ONCE` may initialise resource variables.",
            _listed(tflite),
            "## ONNX",
            _listed(f"`{code}`" for code in sorted(onnx_converters())),
            "## The IR\n\n[ir.md](ir.md) describes the notation.",
            *(_section(op) for _, op in sorted(operators().items())),
        ]
    )


def _section(op: type[Op]) -> str:
    operands = [
        f"%{name}" + "..." * (each.kind is each.VAR_POSITIONAL) for name, each in op.signature().parameters.items()
    ]
    attributes = [each.name + ("" if is_required(each) else f"={format_value(each.default)}") for each in fields(op)]
    call = textwrap.fill(
        f"{op.name}({', '.join(operands + attributes)})", _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8
    )
    choices = [
        f"`{name}` is one of {', '.join(f'`{format_value(member)}`' for member in hint)}."
        for name, hint in field_hints(op).items()
        if isinstance(hint, type) and issubclass(hint, Enum) and hint is not DType
    ]
    rules = "\n".join(f"- {sentence}" for sentence in (*choices, *op.restrictions()))
    prose = "\n\n".join(filter(None, [inspect.getdoc(op), rules]))
    return f"### {op.name}\n\n{call}\n\n{_BARE_POWER.sub(lambda match: match[1] or f'`{match[0]}`', prose)}"


def _listed(items: Iterable[str]) -> str:
    return textwrap.fill(", ".join(item.replace(" ", "\0") for item in items), _WIDTH).replace("\0", " ")
