"""Bindings for other languages, over the C API. Like the header, they are written from the model's signature."""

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
    "python": {"{}.py": "model.py.j2"},
}


def binding_files(languages: Iterable[str], signature: Signature, target: Target) -> dict[str, str]:
    """Each of `languages` may be several, with commas between."""
    files = {}
    for language in (word.strip().lower() for words in languages for word in words.split(",")):
        if language not in _FILES:
            raise unknown("language for bindings", language, _FILES)
        for path, template in _FILES[language].items():
            files[path.format(signature.name)] = _render(template, signature, target)
    return files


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
