import importlib

import numpy as np
import pytest

from aotc.kernels.catalogue import kernels_of
from aotc.ops.cells import GruCell, LstmCell
from tests.support.cells import cell_graph, random_cell
from tests.support.kernel_tester import check_kernels

CORES = {
    "armv6m": "cortex-m0plus",
    "armv7em": "cortex-m4",
    "helium": "cortex-m55",
    "rv32im": "rv32imc",
    "zve32x": "rv32imc-zve32x",
}


def tiles(name):
    return kernels_of(importlib.import_module(f"aotc.targets.{name}.recurrent"))


@pytest.mark.parametrize("name", CORES)
def test_cells_equal_the_reference(name):
    rng = np.random.default_rng(0)
    # Their gates lie beyond the reach of any offset, and among so many values some land on ties.
    long = [cell_graph(op, (1, 530), -12, -12) for op in (LstmCell(scale=0.0031, zero_point=-9), GruCell())]
    check_kernels(tiles(name), CORES[name], [*long, *(random_cell(rng) for _ in range(40))], cases_per_kernel=8)
