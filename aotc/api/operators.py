"""The operator reference, derived from the definitions. docs/operators.md is a copy."""

import difflib
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from enum import Enum
from functools import cache

from aotc.api import locations
from aotc.errors import InputError
from aotc.frontend.attributes import describe, field_hints, is_required
from aotc.frontend.onnx.functions import DEFINED_BY_OTHERS
from aotc.frontend.onnx.layer import converters as onnx_converters
from aotc.frontend.pt2.layer import converters as pytorch_converters
from aotc.frontend.spellings import onnx_codes, tflite_codes
from aotc.frontend.text.attributes import format_value
from aotc.frontend.tflite.layer import converters as tflite_converters
from aotc.frontend.tflite.versions import newest_version
from aotc.ir import DType, Op, operators
from aotc.ir.op import registered_name
from aotc.kernels.catalogue import PORTABLE, kernels_in, origin
from aotc.kernels.contract import KernelFactory
from aotc.ops.custom import CustomOp
from aotc.targets import tuned_kernels
from aotc.targets.cores import TARGETS

_location: Callable[[object], str] = cache(locations.location)  # which parses a whole file each time
_WIDTH = 120
_BARE_POWER = re.compile(r"(`[^`]*`)|\d+\*\*-?\w+")  # which Markdown would take for bold, outside code

_INTRODUCTION = """# Operators

aotc takes these TFLite, ONNX and PyTorch operators. Each becomes operators of the IR, whose restrictions then apply.
`aotc inspect MODEL` marks the layers that are not supported, and `aotc ops NAME` adds an operator's kernels.

`aotc ops` writes this page from the operators' definitions. After changing one, run `aotc ops > docs/operators.md`."""


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str
    default: str | None  # as the text form writes it; None if it is required
    choices: tuple[str, ...]


@dataclass(frozen=True)
class OperatorInfo:
    """The names of converters and kernels each map to the `file:line` of the definition."""

    name: str
    operands: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    meaning: str
    restrictions: tuple[str, ...]
    defined_at: str
    tflite: dict[str, str]
    onnx: dict[str, str]
    kernels: dict[str, dict[str, str]]  # by target, and under "portable" those that every target has

    @property
    def signature(self) -> str:
        attributes = [each.name + f"={each.default}" * (each.default is not None) for each in self.attributes]
        return f"{self.name}({', '.join([f'%{each}' for each in self.operands] + attributes)})"

    @property
    def rules(self) -> list[str]:
        choices = [f"`{each.name}` is one of {_quoted(each.choices)}." for each in self.attributes if each.choices]
        return [*choices, *self.restrictions]

    def __str__(self) -> str:
        targets_by_kernels: dict[tuple[tuple[str, str], ...], list[str]] = {}
        for target, kernels in self.kernels.items():
            targets_by_kernels.setdefault(tuple(kernels.items()), []).append(target)
        sections = {
            "Defined at": [self.defined_at],
            "Meaning": self.meaning.splitlines(),
            "Restrictions": self.rules,
            "In TFLite": map("  ".join, self.tflite.items()),
            "In ONNX": map("  ".join, self.onnx.items()),
            **{f"Kernels: {', '.join(names)}": map("  ".join, each) for each, names in targets_by_kernels.items()},
        }
        lines = [self.signature]
        for title, body in sections.items():
            if indented := [f"    {line}".rstrip() for line in body]:
                lines += [f"  {title}", *indented]
        if not self.kernels:
            lines.append("  No kernel starts with it: it is a view, or passes turn it into other operators.")
        return "\n".join(lines)


def find_operators(name: str | None = None) -> list[OperatorInfo]:
    """All operators of the IR; or the one of that name; or those that a TFLite or ONNX operator becomes."""
    known = dict(sorted(operators().items()))
    if name is None or name in known:
        return [_info(op) for key, op in known.items() if name in (None, key)]
    spellings = {op: (*_tflite_places(op), *_onnx_places(op)) for op in known.values()}
    if matches := [op for op, names in spellings.items() if name in names]:
        return list(map(_info, matches))
    if name in tflite_converters() or name in onnx_converters():
        converter = tflite_converters().get(name) or onnx_converters()[name]
        raise InputError(
            f"{name} is supported, but is no one operator of the IR: it is worked out when compiling, or built from "
            f"several. See {_location(converter.convert)}."
        )
    if name in DEFINED_BY_OTHERS:
        raise InputError(f"{name} is supported, as the operators by which the ONNX standard defines it.")
    if convert := pytorch_converters().get(name.removeprefix("aten.")):
        raise InputError(f"PyTorch's {name} is supported. See {_location(convert)} for what it becomes.")
    names = {each.lower(): each for codes in (*supported_codes().values(), known) for each in codes}
    closest = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {names[closest[0]]!r}?" if closest else ""
    raise InputError(f"Unknown operator {name!r}.{hint} `aotc ops` lists those that are supported.")


def supported_codes() -> dict[str, list[str]]:
    return {
        "tflite": sorted(tflite_converters()),
        "onnx": sorted({*onnx_converters(), *DEFINED_BY_OTHERS}),
        "pytorch": sorted(pytorch_converters()),
    }


def operator_page() -> str:
    """Markdown without kernels or line numbers, which change more often than a manual should."""
    codes = supported_codes()
    return "\n\n".join(
        [
            _INTRODUCTION,
            "## TFLite\n\nEach with its newest known version. `CALL_ONCE` may initialise resource variables.",
            _listed(f"`{code}` ({newest_version(code)})" for code in codes["tflite"]),
            "## ONNX",
            _listed(f"`{code}`" for code in codes["onnx"]),
            "## PyTorch\n\nIn `torch.ops.aten`, unless another namespace is given. Each may be in place, too.",
            _listed(f"`{code}`" for code in codes["pytorch"]),
            "## The IR\n\n[ir.md](ir.md) describes the notation.",
            *map(_section, find_operators()),
        ]
    )


def _info(op: type[Op]) -> OperatorInfo:
    hints = field_hints(op)
    attributes = tuple(
        Attribute(
            each.name,
            describe(hint := hints[each.name]),
            None if is_required(each) else format_value(each.default),
            tuple(map(format_value, hint))
            if isinstance(hint, type) and issubclass(hint, Enum) and hint is not DType
            else (),
        )
        for each in fields(op)
    )
    offers = {"portable": kernels_in(PORTABLE), **{name: tuned_kernels(target) for name, target in TARGETS.items()}}
    return OperatorInfo(
        registered_name(op),
        tuple(name + "..." * (each.kind is each.VAR_POSITIONAL) for name, each in op.signature().parameters.items()),
        attributes,
        inspect.getdoc(op) or "",
        tuple(op.restrictions()),
        _location(op),
        _tflite_places(op),
        _onnx_places(op),
        {target: kernels for target, factories in offers.items() if (kernels := _kernels_for(op, factories))},
    )


def _tflite_places(op: type[Op]) -> dict[str, str]:
    if issubclass(op, CustomOp):
        return {f"CUSTOM:{op.tflite}": _location(op)} if op.tflite else {}
    return {code: _location(tflite_converters()[code].convert) for code in tflite_codes(op)}


def _onnx_places(op: type[Op]) -> dict[str, str]:
    if issubclass(op, CustomOp):
        return {op.onnx: _location(op)} if op.onnx else {}
    return {code: _location(onnx_converters()[code].convert) for code in onnx_codes(op)}


def _kernels_for(op: type[Op], factories: Iterable[KernelFactory]) -> dict[str, str]:
    offers = (origin(each) for each in factories)
    return {source.__name__: _location(source) for source, computes in offers if issubclass(op, computes)}


def _section(info: OperatorInfo) -> str:
    call = textwrap.fill(info.signature, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
    sources = [
        f"{title}: {_quoted(codes)}." for title, codes in (("TFLite", info.tflite), ("ONNX", info.onnx)) if codes
    ]
    parts = [info.meaning, "\n".join(f"- {rule}" for rule in info.rules), textwrap.fill(" ".join(sources), _WIDTH)]
    prose = _BARE_POWER.sub(lambda match: match[1] or f"`{match[0]}`", "\n\n".join(filter(None, parts)))
    return f"### {info.name}\n\n{call}\n\n{prose}"


def _quoted(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _listed(items: Iterable[str]) -> str:
    return textwrap.fill(", ".join(item.replace(" ", "\0") for item in items), _WIDTH).replace("\0", " ")
