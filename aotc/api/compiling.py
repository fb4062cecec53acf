"""Compiles a model to a folder of C."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.api.devices import board_of, interface_of, require_fit
from aotc.api.report import write_report
from aotc.compiler.generated import write_generated
from aotc.compiler.pipeline import Model, build
from aotc.device.library import library_files
from aotc.emit_c.signature import Signature
from aotc.formats import LibraryFormat, find_format
from aotc.options import Options
from aotc.progress import Progress
from aotc.quantize.calibration import Account


@dataclass(frozen=True)
class Compiled:
    files: tuple[Path, ...]
    signature: Signature  # as in NAME.json
    notes: tuple[str, ...]  # what was done to the model that its author would want to know
    quantization: Account | None = None  # if it was calibrated


def compile(
    model: Model,
    output: Path | str,
    options: Options | None = None,
    *,
    format: str = LibraryFormat.C,
    agent: bool = False,
    report: Path | str | None = None,
    progress: Progress | None = None,
    **overrides: Any,
) -> Compiled:
    """Writes NAME.h, NAME.c, NAME_weights.c and NAME.json into `output`. Other keywords override fields of `options`.

    `format` lays them out as a library for a build system, and `agent` adds the library that serves `verify`.
    `report` is where to write an HTML page on the result.
    """
    options, layout = (options or Options()).updated(overrides), find_format(LibraryFormat, format)
    built, directory = build(model, options, progress), Path(output)
    if options.board:
        require_fit(board_of(options), [built], agent=agent)
    files = library_files(layout, interface_of(built), built.files, built.target, agent=agent)
    written = write_generated(directory, files, owner=options.name)
    if report:
        write_report(built, report)
    return Compiled(
        tuple(directory / name for name in files), built.signature, built.notes + written.notes, built.quantization
    )
