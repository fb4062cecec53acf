"""aotc verify"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import aotc
from aotc.cli.common import (
    RUNNING,
    CaseCount,
    IndependentFlag,
    InputFiles,
    JsonFlag,
    JunitFile,
    LabelsFile,
    ModelArgument,
    ReportFile,
    with_options,
)
from aotc.cli.junit import Junit
from aotc.cli.terminal import progress_bar, say, say_json
from aotc.errors import EXIT_OUTPUTS_DIFFER
from aotc.options import Options


@with_options(*RUNNING)
def command(
    model: ModelArgument,
    options: Options,
    inputs: InputFiles = None,
    labels: LabelsFile = None,
    cases: CaseCount = None,
    independent: IndependentFlag = False,
    every_layer: Annotated[
        bool, typer.Option(help="On the first case, compare each layer and not just the outputs.")
    ] = True,
    save_input: Annotated[Path, typer.Option(metavar="FILE", help="Where an input that fails is saved.")] = Path(
        "mismatch.npz"
    ),
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run this file from `aotc image`, in place of a linked model.")
    ] = None,
    junit: JunitFile = None,
    report: ReportFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Prove that the compiled model computes what the reference does, in an emulator or on a board.

    Example: aotc verify model.tflite --target cortex-m4

    Example: aotc verify model.tflite --board nucleo-f401re --port /dev/ttyACM0 --flash
    """
    with Junit(junit, f"aotc verify {model.name}") as suite, progress_bar("Verifying") as progress:
        result = aotc.verify(
            model,
            inputs or None,
            options,
            labels=labels,
            cases=cases,
            independent=independent,
            every_layer=every_layer,
            save_input=save_input,
            progress=progress,
            report=report,
            image=image,
        )
        suite.add("outputs", str(result), failure=result.mismatch)
    if as_json:
        say_json({"passed": bool(result), **asdict(result)})
    else:
        say(str(result))
    if not result:
        raise typer.Exit(EXIT_OUTPUTS_DIFFER)
