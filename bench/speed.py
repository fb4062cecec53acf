"""Prints modelled cycles, flash and RAM for each model in a folder, beside the best figures recorded for other engines.

python bench/speed.py FOLDER [--target CORE]... [--board BOARD]... [--ram-limit BYTES] [--cc clang] [--cflags=-Os]
"""

import argparse
import csv
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from aotc import AotcError, Options
from aotc.compiler.pipeline import Model, build
from bench.metering import Figures, figures_of, meter_build
from bench.workloads import CORES, models_in

PEERS = Path(__file__).with_name("peers.csv")


def measure(model: Model, options: Options) -> Figures:
    return figures_of(meter_build(build(model, options)))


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
    return f"| {' | '.join([str(options.board or options.target), model.stem, *cells])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", action="append")
    parser.add_argument("--board", action="append", help="in place of the cores")
    parser.add_argument("--ram-limit")
    parser.add_argument("--cc")
    parser.add_argument("--cflags", default="")
    arguments = parser.parse_args()
    models = models_in([arguments.folder])
    shared = Options(cc=arguments.cc, cflags=arguments.cflags, ram_limit=arguments.ram_limit)
    key, places = ("board", arguments.board) if arguments.board else ("target", arguments.target or CORES)
    builds = [shared.updated({key: each}) for each in places]
    print("| Core | Model | Modelled cycles | Gain | Flash | Gain | RAM | Gain |\n|---|---|" + "--:|" * 6)
    with ProcessPoolExecutor() as pool:
        for line in [pool.submit(row, model, options) for options in builds for model in models]:
            print(line.result(), flush=True)


if __name__ == "__main__":
    main()
