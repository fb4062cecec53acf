"""Prints the cycles of the inner loops on each Arm core, by llvm-mca and by aotc's own model.

python bench/pipelines.py [--mca PROGRAM] [--show]

Exits with 1 if, by llvm-mca, a loop for the Cortex-M7 takes more than 0.7 of the Cortex-M4's cycles for the same work.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from aotc import Options
from aotc.asm import Routine
from aotc.asm.routine import Block, Frequency
from aotc.asm.tuning.ordering import ordered_for
from aotc.compiler.pipeline import build
from aotc.device.process import scratch_directory
from aotc.kernels.reshaped import innermost
from aotc.kernels.tiles import TiledKernel
from bench.compile_time import TextModel
from bench.workloads import exit_with

M7_SHARE = 0.7
_PAIRS = [("cortex-m4", "cortex-m7"), ("cortex-m55", "cortex-m85")]
_TRIPS = 100
_PRODUCTS = {r"sm(lad|uad|lald)": 2, r"sm(la|ul)[bt][bt]": 1, r"vm(ladava?|la|ull[bt]|ul)\.[si]": 4}


class Layer(NamedTuple):
    height: int
    width: int
    channels: int
    filters: int
    size: int = 1
    stride: int = 1
    is_depthwise: bool = False

    def text(self) -> str:
        model = TextModel(self.height, self.width, self.channels)
        model.conv(self.filters, self.size, self.stride, self.is_depthwise)
        return model.text()


LAYERS = {
    "1x1, 64 channels": Layer(8, 8, 64, 64),
    "1x1, 16 channels": Layer(24, 24, 16, 32),
    "3x3, 32 channels": Layer(16, 16, 32, 32, size=3),
    "dense, 128 inputs": Layer(1, 1, 128, 128),
    "depthwise 3x3": Layer(24, 24, 16, 16, size=3, is_depthwise=True),
    "depthwise 3x3, 5 wide": Layer(25, 5, 64, 64, size=3, is_depthwise=True),
    "depthwise 3x3, stride 2": Layer(48, 48, 16, 16, size=3, stride=2, is_depthwise=True),
    "depthwise 5x5": Layer(12, 12, 32, 32, size=5, is_depthwise=True),
}


class Cycles(NamedTuple):
    """For 100 multiplications."""

    by_mca: float
    by_aotc: float


def tile_of(layer: Layer, core: str) -> Routine:
    """The code that aotc gives the layer."""
    with scratch_directory() as work:
        (path := Path(work, "layer.aotc")).write_text(layer.text(), encoding="utf-8")
        built = build(path, Options(target=core))
    (kernel,) = (choice.best for choice in built.program.lowered.walk())
    tiled = innermost(kernel)
    assert isinstance(tiled, TiledKernel)
    return ordered_for(tiled.micro.routine, built.target.tuning)


def _inner_loops(routine: Routine) -> Iterator[Routine]:
    """One trip of each loop that holds no other."""
    top = 0
    for index, block in enumerate(routine.blocks):
        if block.exits:
            start = next(i for i, each in enumerate(routine.blocks) if each.label == block.instructions[-1].target)
            if start >= top:
                body = [instruction for each in routine.blocks[start : index + 1] for instruction in each.instructions]
                yield replace(routine, blocks=[Block(Frequency(), routine.blocks[start].label, body)])
            top = index + 1


def inner_loop(layer: Layer, core: str) -> Routine:
    """One trip of the loop that multiplies most."""
    return max(_inner_loops(tile_of(layer, core)), key=products)


def products(loop: Routine) -> int:
    def of(mnemonic: str) -> int:
        count = next((count for pattern, count in _PRODUCTS.items() if re.match(pattern, mnemonic)), 0)
        return count * 32 // int(bits[1]) if (bits := re.search(r"\.[si](\d+)", mnemonic)) else count

    return sum(of(each.opcode.mnemonic) for each in loop.instructions)


def _named_label(local: re.Match[str]) -> str:
    """llvm-mca takes `1b` for a binary number."""
    return f"label{local[1]}{':' * local[0].endswith(':')}"


def measure(layer: Layer, core: str, mca: str, show: bool) -> Cycles:
    loop = inner_loop(layer, core)
    # The end of a low-overhead loop takes no cycle, and llvm-mca has no timing for it.
    text = "".join(f"{line}\n" for line, _ in loop.lines() if not line.startswith(("le ", "letp ")))
    text = re.sub(r"\b(\d+)[:bf]$", _named_label, text, flags=re.MULTILINE)
    command = [
        mca,
        "-mtriple=thumb-none-eabi",
        f"-mcpu={core}",
        f"-iterations={_TRIPS}",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    by_mca = int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / _TRIPS
    if show:
        print(f"{core}: {by_mca} cycles by llvm-mca, and {loop.cycles()} by aotc\n{text}")
    return Cycles(*(100 * cycles / products(loop) for cycles in (by_mca, loop.cycles())))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mca", default="llvm-mca-19")
    parser.add_argument("--show", action="store_true", help="print the loops too")
    arguments, worst = parser.parse_args(), 0.0
    for cores in _PAIRS:
        old, new = (core.removeprefix("cortex-").upper() for core in cores)
        print(f"| Layer | {old}, llvm-mca | {new}, llvm-mca | Ratio | {old}, aotc | {new}, aotc | Ratio |")
        print("|---|" + "--:|" * 6)
        for name, layer in LAYERS.items():
            before, after = (measure(layer, core, arguments.mca, arguments.show) for core in cores)
            cells = (f"{a:.1f} | {b:.1f} | {b / a:.2f}" for a, b in zip(before, after, strict=True))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            if "cortex-m7" in cores:
                worst = max(worst, after.by_mca / before.by_mca)
        print()
    return worst > M7_SHARE


if __name__ == "__main__":
    exit_with(main)
