"""Compiles a model to a folder of C."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.api.generated import write_generated
from aotc.api.pipeline import Model, build
from aotc.emit_c.signature import Signature
from aotc.options import Options


@dataclass(frozen=True)
class Compiled:
    files: tuple[Path, ...]
    signature: Signature  # as in NAME.json
    notes: tuple[str, ...]  # what was done to the model that its author would want to know


def compile(model: Model, output: Path | str, options: Options | None = None, **overrides: Any) -> Compiled:
    """Writes NAME.h, NAME.c, NAME_weights.c and NAME.json into `output`. Keywords override fields of `options`."""
    options = (options or Options()).updated(overrides)
    built, directory = build(model, options), Path(output)
    write_generated(directory, built.files, owner=options.name)
    return Compiled(tuple(directory / name for name in built.files), built.signature, ())
