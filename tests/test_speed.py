"""Holds modelled cycles, flash and RAM to the recorded figures, which repeat exactly with one compiler."""

from pathlib import Path

import pytest

from aotc import Options
from bench.speed import measure
from tests.support.tools import require

MODELS = Path(__file__).parents[1] / "bench" / "models"
RECORDED = MODELS / "figures.md"
SLACK = 0.03  # for another release of GCC


def recorded():
    for line in RECORDED.read_text(encoding="utf-8").splitlines()[2:]:
        core, model, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        figures = dict(
            zip(("cycles", "flash", "ram"), (int(cell.replace(",", "")) for cell in cells[::2]), strict=True)
        )
        yield pytest.param(core, model, figures, id=f"{model}-{core}")


@pytest.mark.parametrize(("core", "model", "figures"), list(recorded()))
def test_the_figures_are_as_recorded(core, model, figures):
    require("arm-none-eabi-gcc", "riscv64-unknown-elf-gcc", "qemu-system-arm", "qemu-system-riscv32")
    (path,) = MODELS.glob(f"{model}.*")
    cure = "If that is meant, run: python bench/speed.py bench/models > bench/models/figures.md"
    assert measure(path, Options(target=core)) == pytest.approx(figures, rel=SLACK), cure
