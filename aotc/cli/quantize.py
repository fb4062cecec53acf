"""aotc quantize"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import aotc
from aotc.cli.common import JsonFlag, ModelArgument, with_options
from aotc.cli.terminal import progress_bar, say, say_json, say_table
from aotc.options import Group, Options

if TYPE_CHECKING:
    from aotc.quantize.calibration.account import LayerAccount

_MOST_ROWS = 60


@with_options(Group.MODEL)
def command(
    model: ModelArgument,
    options: Options,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save it as .aotc text.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page on each layer's error.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Quantize a float model on typical inputs, and say what that costs.

    Example: aotc quantize float.onnx --calibrate typical.npz -o model.aotc
    """
    with progress_bar("Quantizing") as progress:
        result = aotc.calibrate(model, None, options, output=output, report=report, progress=progress)
    if as_json:
        say_json({"file": output, "quantization": asdict(result.quantization), "notes": result.notes})
        return
    layers = result.quantization.layers
    shown = set(sorted(range(len(layers)), key=lambda index: -layers[index].error_share)[:_MOST_ROWS])
    rows = [_row(layer) for index, layer in enumerate(layers) if index in shown]
    say_table(["Layer", "Operator", "Precision", "MACs", "SNR, dB", "Error", "Cure"], rows, [0, 1, 2, 6])
    if len(rows) < len(layers):
        say(f"and {len(layers) - len(rows):,} layers with less of the error, which --json and --report list.")
    for line in ("", f"Wrote {output}." if output else "Nothing was saved. Add -o MODEL.aotc for that.", *result.notes):
        say(line)


def _row(layer: "LayerAccount") -> list[str]:
    figures = f"{layer.macs:,}" if layer.macs else "", "" if layer.snr_db is None else str(layer.snr_db)
    return [layer.name, layer.operator, layer.precision, *figures, f"{layer.error_share:.0%}", layer.cure or ""]
