from pathlib import Path

from aotc.kernels.catalogue import kernels_of
from aotc.targets.rv32im import table
from tests.support.binary_layers import table_layers
from tests.support.kernel_tester import check_kernels


def test_the_tile_equals_the_reference():
    check_kernels(kernels_of(table), "rv32imc", table_layers())


def test_the_manual_shows_it_whole():
    manual = Path(__file__).parents[3] / "docs/kernels.md"
    assert Path(table.__file__).read_text(encoding="utf-8") in manual.read_text(encoding="utf-8")
