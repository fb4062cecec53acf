"""aotc run"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import aotc
from aotc.cli.common import RUNNING, IndependentFlag, InputFiles, JsonFlag, ModelArgument, with_options
from aotc.cli.scores import has_scores, say_scores
from aotc.cli.terminal import progress_bar, say, say_json
from aotc.options import Options


@with_options(*RUNNING)
def command(
    model: ModelArgument,
    inputs: InputFiles,
    options: Options,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the outputs: as out0, out1... in .npz, or as .npy."),
    ] = None,
    dequantize: Annotated[bool, typer.Option(show_default=False, help="Give real values, as float32.")] = False,
    independent: IndependentFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a model on your data: in the numpy reference or, given a target or board, as compiled C.

    Example: aotc run model.tflite --input x.npy -o y.npz
    """
    from aotc.saving import save_arrays

    with progress_bar("Running") as progress:
        results = aotc.run(
            model, inputs or [], options, dequantize=dequantize, independent=independent, progress=progress
        )
    for note in results.notes:
        say(note, is_error=True)
    if output:
        save_arrays(output, {f"out{index}": array for index, array in enumerate(results.outputs.values())})
    if as_json:
        outputs = {name: each.tolist() for name, each in results.outputs.items()}
        files = {"files": list(map(asdict, results.files)), "class_names": results.class_names} if results.files else {}
        say_json({"place": results.place, "outputs": outputs, **files})
        return
    say(f"Ran on {results.place}." + (f" Wrote {output}." if output else ""))
    for index, (name, array) in enumerate(results.outputs.items()):
        is_in_table = index == 0 and has_scores(results) and sum(file.runs for file in results.files) > 1
        say(f"out{index} {name!r}: {array.dtype}{list(array.shape)}" + ("" if output or is_in_table else f"\n{array}"))
    if has_scores(results):
        say_scores(results)
