"""aotc check"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import aotc
from aotc.cli.common import RUNNING, CaseCount, InputFiles, JsonFlag, JunitFile, LabelsFile, ModelArgument, with_options
from aotc.cli.junit import Junit
from aotc.cli.terminal import progress_bar, say, say_json, say_table
from aotc.errors import EXIT_OUTPUTS_DIFFER, BudgetError, InputError
from aotc.options import Options

if TYPE_CHECKING:
    from aotc.api.baselines import Measurement
    from aotc.api.checking import Check

_METRICS = ("flash", "ram", "cycles")


@with_options(*RUNNING)
def command(
    model: ModelArgument,
    options: Options,
    inputs: InputFiles = None,
    labels: LabelsFile = None,
    cases: CaseCount = None,
    max_flash: Annotated[str | None, typer.Option(metavar="BYTES", help="The limit on the linked image.")] = None,
    max_ram: Annotated[str | None, typer.Option(metavar="BYTES", help="The limit on its data and stack.")] = None,
    max_cycles: Annotated[int | None, typer.Option(metavar="N", help="The limit on one inference.")] = None,
    min_accuracy: Annotated[str | None, typer.Option(metavar="PERCENT", help="The least on labelled cases.")] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="Compare with these saved figures.")] = None,
    max_growth: Annotated[str, typer.Option(metavar="PERCENT", help="How much worse than the baseline.")] = "2%",
    save_baseline: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the figures, on a pass.")] = None,
    junit: JunitFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Gate a change to a model: verify it, and fail if flash, RAM or cycles pass a limit or grow, or accuracy falls.

    Example: aotc check model.tflite --board nucleo-f401re --baseline model.baseline.json --max-ram 48K
    """
    with Junit(junit, f"aotc check {model.name}") as report, progress_bar("Checking") as progress:
        result = aotc.check(
            model,
            inputs or None,
            options,
            labels=labels,
            cases=cases,
            max_flash=max_flash,
            max_ram=max_ram,
            max_cycles=max_cycles,
            min_accuracy=None if min_accuracy is None else _accuracy(min_accuracy),
            baseline=baseline,
            max_growth=_share(max_growth),
            save_baseline=save_baseline,
            progress=progress,
        )
        mismatch = result.verification.mismatch
        report.add("outputs", str(result.verification), failure=mismatch)
        for metric in (*_METRICS, "accuracy"):
            if (value := getattr(result.measurement, metric, None)) is not None:
                report.add(metric, str(value), failure=result.failures.get(metric))
    if as_json:
        say_json({"passed": bool(result), **asdict(result)})
    else:
        _describe(result)
    if not result:
        raise typer.Exit(EXIT_OUTPUTS_DIFFER if mismatch else BudgetError.exit_code)


def _share(percent: str) -> float:
    """The sign is required, because 0.05 could mean either 5% or 0.05%."""
    try:
        if percent.strip().endswith("%") or float(percent) == 0:
            return float(percent.strip().removesuffix("%")) / 100
    except ValueError:
        pass
    raise InputError(f"--max-growth takes a percentage with its sign, such as 5%, not {percent!r}.")


def _accuracy(text: str) -> float:
    """Nobody asks for less than 1%, so 0.95 and 95 are both 95%."""
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        raise InputError(f"--min-accuracy takes a percentage, such as 95%, not {text!r}.") from None
    return round(number / 100, 12) if "%" in text or number > 1 else number


def _change(before: int, after: int) -> str:
    return f"{after - before:+,}" + (f" ({after / before - 1:+.1%})" if before and after != before else "")


def _describe(result: "Check") -> None:
    now, earlier = result.measurement, result.baseline
    if now is None:
        say(str(result.verification))
        return
    say(f"The outputs match the reference on {result.verification.place}.")
    for line in (*result.verification.notes, *result.verification.distances, ""):
        say(str(line))
    rows = []
    for metric, label in zip(_METRICS, ("Flash, bytes", "RAM, bytes", now.unit.capitalize()), strict=True):
        value, before = getattr(now, metric), getattr(earlier, metric, None)
        rows.append([label, f"{value:,}", *([] if before is None else [f"{before:,}", _change(before, value)])])
    if now.accuracy is not None:
        was = earlier.accuracy if earlier else None
        compared = ["none", ""] if was is None else [f"{was:.2%}", f"{100 * (now.accuracy - was):+.2f} points"]
        rows.append(["Accuracy", f"{now.accuracy:.2%}", *(compared if earlier else [])])
    say_table([now.board, "Now", *(["Baseline", "Change"] if earlier else [])], rows, [0])
    if earlier and (changes := _layer_changes(earlier, now)):
        say("")
        say_table([now.unit.capitalize(), "Weight bytes", "Layer"], changes, [2])
    say("\n" + ("\n".join(f"FAILED: {failure}" for failure in result.failures.values()) or "PASSED"))


def _layer_changes(earlier: "Measurement", now: "Measurement") -> list[list[str]]:
    """The layers that changed, the largest growth in time first."""
    old, new = ({layer.name: (layer.count, layer.weight_bytes) for layer in each.layers} for each in (earlier, now))
    changed = [(old.get(name, (0, 0)), new.get(name, (0, 0)), name) for name in new | old]
    return [
        [*map(_change, before, after), name + (" (new)" if name not in old else " (gone)" if name not in new else "")]
        for before, after, name in sorted(changed, key=lambda row: row[0][0] - row[1][0])
        if before != after
    ]
