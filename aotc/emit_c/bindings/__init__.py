"""Bindings for other languages, over the C API. Like the header, they are written from the model's signature."""

import keyword
import sys
from collections.abc import Iterable
from pathlib import Path

from aotc.emit_c.signature import Signature
from aotc.emit_c.text import GENERATED_MARK, Draft, comment
from aotc.errors import unknown
from aotc.ir import DType, row_count
from aotc.kernels.code import c_type, templates_in
from aotc.kernels.literals import literal
from aotc.plan import ARENA_ALIGNMENT
from aotc.targets.cores import Target

# For each language, its files and their templates.
_FILES = {
    "cpp": {"{}.hpp": "model.hpp.j2"},
    "rust": {"{}-rs/Cargo.toml": "Cargo.toml.j2", "{}-rs/build.rs": "build.rs.j2", "{}-rs/src/lib.rs": "lib.rs.j2"},
    "python": {"{module}.py": "model.py.j2"},
}
# Modules that only some supported versions of Python have. Whichever of them compiles, the files must be the same.
_PASSING_MODULES = (
    "aifc annotationlib asynchat asyncore audioop cgi cgitb chunk compression crypt distutils imghdr imp lib2to3 "
    "mailcap msilib nis nntplib ossaudiodev pipes smtpd sndhdr spwd sunau telnetlib uu xdrlib"
)
_TAKEN_IN_PYTHON = {*sys.stdlib_module_names, *_PASSING_MODULES.split(), *keyword.kwlist, "numpy", "sitecustomize"}


def binding_files(languages: Iterable[str], signature: Signature, target: Target) -> dict[str, str]:
    return {
        path.format(signature.name, module=_python_module(signature.name)): _render(template, signature, target)
        for language in _languages(languages)
        for path, template in _FILES[language].items()
    }


def binding_notes(languages: Iterable[str], name: str) -> list[str]:
    if "python" not in _languages(languages) or _python_module(name) == name:
        return []
    return [f"The Python module is {_python_module(name)}, since {name!r} already means something in Python."]


def _languages(given: Iterable[str]) -> list[str]:
    """Each may be several, with commas between."""
    languages = [word.strip().lower() for words in given for word in words.split(",")]
    for language in languages:
        if language not in _FILES:
            raise unknown("language for bindings", language, _FILES)
    return languages


def _python_module(name: str) -> str:
    """One that can be imported, and hides no other. C++ and Rust always have this suffix."""
    return f"{name}_model" if name in _TAKEN_IN_PYTHON else name


def _rust_type(dtype: DType) -> str:
    """Not `bool` for bool: a byte other than 0 or 1 would be undefined behaviour."""
    return {"f": "f", "i": "i"}.get(dtype.numpy.kind, "u") + str(8 * dtype.size)


def _render(template: str, signature: Signature, target: Target) -> str:
    draft = Draft()
    draft.text = (
        templates_in(Path(__file__).parent)
        .get_template(template)
        .render(
            vars(signature),
            core=target,
            name=draft.verbatim(signature.name),
            stream_rows=row_count(signature.inputs[0].shape) if signature.streams_input else 0,
            ARENA_ALIGNMENT=ARENA_ALIGNMENT,
            MARK=GENERATED_MARK,
            c_type=c_type,
            rust_type=_rust_type,
            literal=literal,
            quote=lambda words: draft.verbatim(comment(words)),
            python_string=lambda words: draft.verbatim(ascii(words)),
        )
    )
    return draft.named(signature.name)
