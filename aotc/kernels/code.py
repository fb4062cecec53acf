"""Pieces of C, and the constants that they read. The emitter turns the `aotc_` of each name into the model's name."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cache, lru_cache
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args, get_type_hints

import jinja2
import numpy as np

from aotc.asm import Function, Register, Routine, at
from aotc.ir import Array, DType

C_FRAME_BYTES = 176  # enough for an ordinary C function's frame, at -O1 and above
LIBM_STACK_BYTES = 640  # for any function of the C library. The sine of a huge number takes the most.
POINTER_BYTES = 8  # room for a pointer in scratch, which a PC build must have too

# Struct fields that point to a constant array in flash, or are NULL. GCC and clang align every array to 4 bytes.
Int8s = Annotated[Array | None, "int8_t"]
Int16s = Annotated[Array | None, "int16_t"]
Int32s = Annotated[Array | None, "int32_t"]
Floats = Annotated[Array | None, "float"]
Untyped = Annotated[Array | None, "void"]

_BYTES_PER_STATEMENT = 20  # of C, from linked images
_SUPPORT = Path(__file__).parent / "support"
_NAME = re.compile(r"\baotc_\w+")


def short_hash(text: str) -> str:
    """Tells apart definitions that depend on more than their names could spell out."""
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def content_key(data: Array) -> str:
    """Constants with the same one are stored once."""
    return f"{data.dtype}:{hashlib.sha256(np.ascontiguousarray(data).ravel().data).hexdigest()}"


def c_type(dtype: DType) -> str:
    special = {DType.FLOAT32: "float", DType.BOOL: "uint8_t", DType.INT4: "int8_t"}
    return special.get(dtype, f"{dtype}_t")


@dataclass(frozen=True)
class Definition:
    """A C function or type. All layers that need it share one copy."""

    name: str
    source: str
    needs: tuple["Definition", ...] = ()
    frame_bytes: int = 0
    code_bytes: int | None = None  # known only for assembly
    routine: Routine | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.name

    @property
    def stack_bytes(self) -> int:
        return self.frame_bytes + max((need.stack_bytes for need in self.needs), default=0)

    @property
    def estimated_bytes(self) -> int:
        if self.code_bytes is not None:
            return self.code_bytes
        return 0 if self.source.rstrip().endswith(f"}} {self.name};") else _BYTES_PER_STATEMENT * self.source.count(";")

    def with_needs(self) -> Iterator["Definition"]:
        """Each after all that it needs."""
        for need in self.needs:
            yield from need.with_needs()
        yield self


@dataclass(frozen=True, kw_only=True, eq=False)
class Struct:
    """A kernel's parameters. The C type is derived from the subclass: `ConvParams` becomes `aotc_conv_params`.

    A field is an int (int32_t), a float, another Struct, one of the array pointers above, or a pointer to a routine:
    `Annotated[Routine, PARAMETERS]`.
    """

    @classmethod
    def definition(cls) -> Definition:
        return _typedef(cls.__mro__)

    @classmethod
    def offset_of(cls, path: str) -> int:
        """Of a field such as "geometry.width", in bytes on a 32-bit core. For assembly."""
        return 4 * _word_paths(cls.__mro__).index(path)

    @classmethod
    def nbytes(cls) -> int:
        return 4 * len(_word_paths(cls.__mro__))

    @classmethod
    def _words(cls) -> Iterator[str]:
        for name, hint in cls._hints().items():
            yield from (f"{name}.{inner}" for inner in hint._words()) if _is_struct(hint) else [name]

    @classmethod
    def _hints(cls) -> dict[str, Any]:
        return _field_hints(cls.__mro__)

    def values(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def leaves(self) -> Iterator[Any]:
        """The values of its fields, and of those of its nested structs."""
        for value in self.values().values():
            yield from value.leaves() if isinstance(value, Struct) else [value]

    @property
    def routines(self) -> list[Definition]:
        return [assembled(each) for each in self.leaves() if isinstance(each, Routine)]

    def as_header(self) -> Array:
        """Of a struct of integers, for the head of a tile's constants."""
        return np.array(list(self.leaves()), np.int64).astype("<i4")


@cache
def _field_hints(classes: tuple[type, ...]) -> dict[str, Any]:
    return get_type_hints(classes[0], include_extras=True)


@lru_cache(maxsize=1024)
def _typedef(classes: tuple[type, ...]) -> Definition:
    name = "aotc_" + re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", classes[0].__name__).lower()
    hints = _field_hints(classes)
    lines = "".join(f"    {_declaration(each, hint)};\n" for each, hint in hints.items())
    needs = tuple(hint.definition() for hint in hints.values() if _is_struct(hint))
    return Definition(name, f"typedef struct {{\n{lines}}} {name};", needs)


@cache
def _word_paths(classes: tuple[Any, ...]) -> list[str]:
    return list(classes[0]._words())


def _is_struct(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, Struct)


def _declaration(name: str, hint: Any) -> str:
    if _is_struct(hint):
        return f"{hint.definition()} {name}"
    if hint in (int, float):
        return f"{'int32_t' if hint is int else 'float'} {name}"
    pointee = get_args(hint)[1]
    return f"const {pointee} *{name}" if isinstance(pointee, str) else f"void (*{name})({', '.join(pointee)})"


def load_fields(asm: Function, pointer: Register, struct: type[Struct], *names: str, offset: int = 0) -> list[Register]:
    """Each into a new register, from a struct that lies `offset` bytes on."""
    return [asm.load(name, at(pointer, offset + struct.offset_of(name))) for name in names]


@lru_cache(maxsize=1024)
def assembled(routine: Routine) -> Definition:
    """As a naked C function. Its name gets a hash of its source, so layers share it exactly when they can."""
    name = f"{routine.name}_{short_hash(naked_function(routine, ''))}"
    return Definition(name, naked_function(routine, name), (), routine.stack_bytes, routine.code_bytes, routine)


def naked_function(routine: Routine, name: str, macros: str = "AOTC_ASSEMBLY") -> str:
    parameters = ",\n".join(f"    AOTC_UNUSED {declaration}" for declaration in routine.parameters)
    body = _quoted(routine)
    return f"/* {routine.summary} */\n{macros} void {name}(\n{parameters})\n{{\n    __asm__(\n{body}\n    );\n}}"


@lru_cache(maxsize=1024)
def _quoted(routine: Routine) -> str:
    lines = ((f'{"    " * (2 - text.endswith(":"))}"{text}\\n"', note) for text, note in routine.lines())
    return "\n".join(f"{line:<52} /* {note} */" if note else line for line, note in lines)


@dataclass(frozen=True, eq=False)
class Call:
    """`void function(const PARAMETERS *p, const aotc_rows *tensors, void *scratch, int first, int end)`.

    Without parameters, `p` is a null `const void *`.
    """

    function: Definition
    parameters: Struct | None = None

    @property
    def routines(self) -> list[Definition]:
        """Those that it calls through its parameters."""
        return self.parameters.routines if self.parameters else []

    @property
    def stack_bytes(self) -> int:
        return self.function.stack_bytes + max((each.stack_bytes for each in self.routines), default=0)


def define(
    template: Path,
    name: str,
    *,
    frame_bytes: int = C_FRAME_BYTES,
    is_specialised: bool = False,
    **context: Any,
) -> Definition:
    """Renders a Jinja template, in which `name` is the name to define and `kernel(Params)` a kernel's signature.

    Definitions, routines and Struct classes in the context print as their C names, and come along if they are used.
    So does anything in `support/`, by its name alone. Unless it `is_specialised`, which adds a hash to the name, the
    same name must always mean the same source.
    """
    context = {key: _as_definition(value) for key, value in context.items()}

    def kernel(parameters: object = NoneType) -> str:
        parameters = "void" if parameters is NoneType else parameters
        opening = f"{'AOTC_INLINE' if context.get('is_inline') else 'AOTC_KERNEL'} void {name}("
        return f"{opening}const {parameters} *p, const aotc_rows *tensors,\n    void *scratch, int first, int end)"

    source = templates_in(template.parent).get_template(template.name).render(context, name=name, kernel=kernel).strip()
    if is_specialised:
        stem, name = name, f"{name}_{short_hash(source)}"
        source = re.sub(rf"\b{stem}\b", name, source)
    offered = {value.name: value for value in _flatten(context.values()) if isinstance(value, Definition)}
    return Definition(name, source, _needs(name, source, offered), frame_bytes)


def _as_definition(value: Any) -> Any:
    return value.definition() if _is_struct(value) else assembled(value) if isinstance(value, Routine) else value


@cache
def support(name: str) -> Definition | None:
    """The helper in `support/` of this name. They are inline, and so have no frames."""
    path = _SUPPORT / f"{name.removeprefix('aotc_')}.c"
    if not path.exists():
        return None
    source = path.read_text(encoding="utf-8").strip()
    return Definition(name, source, _needs(name, source, {}))


def _needs(name: str, source: str, offered: dict[str, Definition]) -> tuple[Definition, ...]:
    code = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
    mentioned = (offered.get(word) or support(word) for word in dict.fromkeys(_NAME.findall(code)) if word != name)
    return tuple(definition for definition in mentioned if definition)


def _flatten(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple | dict):
            yield from _flatten(value.values() if isinstance(value, dict) else value)
        else:
            yield value


@cache
def templates_in(folder: Path) -> jinja2.Environment:
    """They may import the macros beside this module too."""
    loader = jinja2.FileSystemLoader([folder, Path(__file__).parent])
    return jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
