"""aotc profile"""

from dataclasses import asdict

import aotc
from aotc.cli.common import RUNNING, InputFiles, JsonFlag, ModelArgument, ReportFile, with_options
from aotc.cli.terminal import progress_bar, say, say_json, say_table
from aotc.options import Options


@with_options(*RUNNING)
def command(
    model: ModelArgument,
    options: Options,
    inputs: InputFiles = None,
    report: ReportFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what each layer costs: modelled cycles in QEMU, or the core's own counter on a board.

    Example: aotc profile model.tflite --target cortex-m4
    """
    with progress_bar("Profiling"):
        profile = aotc.profile(model, inputs or None, options, report=report)
    if as_json:
        say_json({"total": profile.total, "stalls": profile.stalls, **asdict(profile)})
        return

    def row(count: int, stalls: int | None, macs: int, operator: str, name: str) -> list[str]:
        per_mac = [f"{macs:,}", f"{count / macs:.2f}"] if macs else ["", ""]
        waited = [] if stalls is None else [f"{stalls:,}"]
        return [f"{count:,}", f"{count / max(profile.total, 1):.1%}", *waited, *per_mac, operator, name]

    rows = [row(layer.count, layer.stalls, layer.macs, layer.operator, layer.name) for layer in profile.layers]
    total = row(profile.total, profile.stalls, sum(layer.macs for layer in profile.layers), "", "total")
    say(f"One inference on {profile.place}, in {profile.unit}.")
    figures = [profile.unit.capitalize(), "Share", *["Stalls"] * (profile.stalls is not None), "MACs", "Per MAC"]
    say_table([*figures, "Operator", "Layer"], [*rows, total], [len(figures), len(figures) + 1])
