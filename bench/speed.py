"""Prints modelled cycles, flash and RAM for each model in a folder, beside the best figures recorded for other engines.

python bench/speed.py FOLDER [--target CORE]... [--cc clang] [--cflags=-Os]
"""

import argparse
import csv
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from aotc import AotcError, Options
from aotc.api.devices import case_bytes, interface_of
from aotc.compiler.pipeline import Model, build
from aotc.data import generate_cases
from aotc.device.batch import run_batch
from aotc.device.templates import write_files
from aotc.errors import ToolError
from aotc.ops.reference import evaluate

CORES = ("cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x")
PEERS = Path(__file__).with_name("peers.csv")


def measure(model: Model, options: Options) -> dict[str, int]:
    """Of a build whose outputs are right. Flash is the whole test image, and RAM has the deepest stack in it."""
    built = build(model, options)
    cases = generate_cases(built.graph.inputs, 1)
    with tempfile.TemporaryDirectory() as sources:
        write_files(Path(sources), built.files)
        batch = Path(sources), interface_of(built), built.target, [case_bytes(cases, 0)]
        result = run_batch(*batch, cc=options.cc, cflags=options.cflags, metered=True, seconds=3600)
    if list(result.outputs[0]) != [array.tobytes() for array in evaluate(built.graph, cases.case(0))]:
        raise ToolError("The outputs differ from the reference.")
    assert result.profile
    return {"cycles": result.profile.cycles, "flash": result.profile.flash_bytes, "ram": result.ram_bytes}


def row(model: Path, options: Options) -> str:
    """A model has peers if `peers.csv` has rows under its file's name."""
    with PEERS.open(encoding="utf-8") as file:
        peers = [each for each in csv.DictReader(file) if (each["core"], each["model"]) == (options.target, model.stem)]
    try:
        cells = []
        for metric, ours in measure(model, options).items():
            best = min((int(peer[metric]) for peer in peers), default=None)
            cells += [f"{ours:,}", f"{best / ours:.2f}×" if best else ""]  # noqa: RUF001
    except AotcError as error:
        cells = [str(error).splitlines()[0]]
    return f"| {' | '.join([str(options.target), model.stem, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", action="append")
    parser.add_argument("--cc")
    parser.add_argument("--cflags", default="")
    arguments = parser.parse_args()
    models = sorted(path for path in arguments.folder.iterdir() if path.suffix in (".tflite", ".onnx", ".aotc"))
    builds = [Options(target=core, cc=arguments.cc, cflags=arguments.cflags) for core in arguments.target or CORES]
    print("| Core | Model | Modelled cycles | Gain | Flash | Gain | RAM | Gain |\n|---|---|" + "--:|" * 6)
    with ProcessPoolExecutor() as pool:
        for line in [pool.submit(row, model, options) for options in builds for model in models]:
            print(line.result(), flush=True)


if __name__ == "__main__":
    main()
