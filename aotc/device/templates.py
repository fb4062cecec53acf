"""Finds and fills in the files of firmware_templates/."""

from functools import cache
from pathlib import Path

import jinja2

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the directory inside the package; a checkout has it alongside.
TEMPLATES = next(path for base in (_PACKAGE, _PACKAGE.parent) if (path := base / "firmware_templates").is_dir())


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["hex"] = "0x{:08x}".format
    return environment


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(f"{template}.j2").render(values)


def verbatim(template: str) -> str:
    return (TEMPLATES / template).read_text(encoding="utf-8")


def write_files(directory: Path, files: dict[str, str]) -> list[Path]:
    """Writes files into a scratch directory, and returns their paths."""
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")
    return [directory / name for name in files]
