"""Finds and fills in the files of firmware_templates/."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the directory inside the package; a checkout has it alongside.
TEMPLATES = next(path for base in (_PACKAGE, _PACKAGE.parent) if (path := base / "firmware_templates").is_dir())


def fill(text: str, **values: str) -> str:
    """Replaces each {name}. Other braces stay as they are: OpenOCD's commands are full of them."""
    return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)


def _shell(words: Sequence[str]) -> str:
    """Double quotes, which the shells of Windows also read, wherever they are enough."""
    return " ".join(
        word
        if re.fullmatch(r"[\w@+=:,./-]+", word)
        else shlex.quote(word)
        if re.search(r'["$`\\]', word)
        else f'"{word}"'
        for word in words
    )


def _make(words: Sequence[str]) -> str:
    return _shell(words).replace("$", "$$")


def _cmake(words: Sequence[str]) -> str:
    escaped = (re.sub(r'(["$\\])', r"\\\1", word).replace(";", "$<SEMICOLON>") for word in words)
    return " ".join(word if re.fullmatch(r"[\w+=:,./-]+", word) else f'"{word}"' for word in escaped)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"hex": "0x{:08x}".format, "shell": _shell, "make": _make, "cmake": _cmake, "fill": fill}
    return environment


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(f"{template}.j2").render(values)


def verbatim(template: str) -> str:
    return (TEMPLATES / template).read_text(encoding="utf-8")


def write_files(directory: Path, files: Mapping[str, str]) -> list[Path]:
    """Writes files into a scratch directory, and returns their paths."""
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return [directory / name for name in files]
