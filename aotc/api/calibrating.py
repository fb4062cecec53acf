"""Quantizes a float model, and saves the result as text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.api.report import write_quantization_report
from aotc.compiler.importing import Model, import_fully
from aotc.data import Data
from aotc.errors import InputError
from aotc.frontend.text import format_graph
from aotc.ir import Graph
from aotc.options import Options
from aotc.progress import Progress
from aotc.quantize.calibration import Account
from aotc.saving import save_bytes


@dataclass(frozen=True)
class Calibrated:
    """True if it reaches its goal."""

    model: Graph  # which `compile`, `run` and `verify` take in place of a file
    quantization: Account
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.quantization.reaches_goal


def calibrate(
    model: Model,
    data: Data | None = None,
    options: Options | None = None,
    *,
    output: Path | str | None = None,
    report: Path | str | None = None,
    progress: Progress | None = None,
    **overrides: Any,
) -> Calibrated:
    """What `aotc quantize` does. `data` is typical inputs, and by default the file that the option `calibrate` names.

    `output` is where to save the quantized model as .aotc text, and `report` where to write an HTML page on it.
    """
    options = (options or Options()).updated(overrides)
    if data is None and not options.calibrate:
        raise InputError("Quantizing needs a hundred or so typical inputs. Give them with --calibrate.")
    for path in filter(None, (output, report)):
        if not isinstance(model, Graph) and Path(path).resolve() == Path(model).resolve():
            raise InputError(f"{path} is the float model, which would be lost. Give another name.")
    imported = import_fully(model, options, progress, data)
    assert imported.quantization
    if output:
        save_bytes(Path(output), format_graph(imported.graph).encode())
    if report:
        title = "The model" if isinstance(model, Graph) else Path(model).name
        write_quantization_report(imported.quantization, f"{title}, quantized", report)
    return Calibrated(imported.graph, imported.quantization, imported.notes)
