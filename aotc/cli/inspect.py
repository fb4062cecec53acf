"""aotc inspect"""

from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING

import aotc
from aotc.cli.common import COMPILING, JsonFlag, ModelArgument, with_options
from aotc.cli.terminal import progress_bar, say, say_json, say_table
from aotc.options import Options

if TYPE_CHECKING:
    from aotc.api.inspecting import Inspection

_MOST_TENSORS_SHOWN = 3


@with_options(*COMPILING)
def command(model: ModelArgument, options: Options, as_json: JsonFlag = False) -> None:
    """Show a model's inputs, outputs and layers, what is unsupported, and the boards that it fits.

    Of a file from `aotc image`, it shows the header.

    Example: aotc inspect model.tflite --target cortex-m4
    """
    with progress_bar("Inspecting"):
        inspection = aotc.inspect(model, options)
    if as_json:
        say_json(asdict(inspection) | {"macs": inspection.macs, "weight_bytes": inspection.weight_bytes})
        return
    if inspection.outputs:
        _say_boundary(inspection)
    if inspection.image:
        say(str(inspection.image))
    elif inspection.outputs:
        _say_layers(inspection)
    if inspection.problem:
        say(f"It cannot be compiled. {inspection.problem}")
    _say_fit(inspection)
    for note in inspection.notes:
        say(note)


def _say_boundary(inspection: "Inspection") -> None:
    rows = [
        [role, _line(each.name), str(each), *((f"{each.scale:.9g}", str(each.zero_point)) if each.scale else ("", ""))]
        for role, tensors in (("Input", inspection.inputs), ("Output", inspection.outputs))
        for each in tensors
    ]
    say_table(["", "Name", "Type", "Scale", "Zero point"], rows, [0, 1, 2])
    say("")


def _say_layers(inspection: "Inspection") -> None:
    rows = [
        [
            _line(layer.name),
            _line(layer.operator),
            _few(layer.inputs),
            _few(layer.outputs),
            *(f"{count:,}" if count else "" for count in (layer.macs, layer.weight_bytes)),
            "unsupported" if layer.problem else "",
        ]
        for layer in inspection.layers
    ]
    total = ["Total", "", "", "", f"{inspection.macs:,}", f"{inspection.weight_bytes:,}", ""]
    say_table(["Layer", "Operator", "Inputs", "Outputs", "MACs", "Weight bytes", ""], [*rows, total], [0, 1, 2, 3, 6])
    say("")


def _say_fit(inspection: "Inspection") -> None:
    if not (memory := inspection.memory):
        return
    where = f"On {inspection.target}" if inspection.target else "In portable C (give --target for a core's own figures)"
    say(f"{where} it takes {memory.ram:,} bytes of RAM and about {memory.flash_estimate:,} of flash.")
    verdicts = defaultdict(list)
    for board in inspection.boards:
        verdict = f"Fits with --optimize {board.optimize}" if board.optimize else "Fits"
        verdicts[verdict if board.fits else "Too big for"].append(board.name)
    for verdict, names in sorted(verdicts.items()):
        say(f"{verdict}: {', '.join(names)}")


def _few(tensors: tuple[object, ...]) -> str:
    hidden = len(tensors) - _MOST_TENSORS_SHOWN
    return " ".join(map(str, tensors[:_MOST_TENSORS_SHOWN])) + f" +{hidden}" * (hidden > 0)


def _line(text: str) -> str:
    """A name from the model cannot start a line of its own."""
    return text if text.isprintable() else repr(text)[1:-1]
