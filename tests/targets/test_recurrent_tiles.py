import importlib

import numpy as np
import pytest

from aotc import Options
from aotc.compiler.pipeline import build
from aotc.ir import DType
from aotc.kernels.catalogue import kernels_of
from aotc.ops.cells import GruCell, LstmCell
from tests.support.cells import cell_graph, random_cell, random_float_cell, random_time_filter, time_filter
from tests.support.kernel_tester import check_kernels
from tests.support.running import SANITIZERS, run_emitted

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
def test_integer_tiles_equal_the_reference(name):
    rng = np.random.default_rng(0)
    # Gates and steps lie beyond the reach of any offset, and among so many values some land on ties.
    graphs = [cell_graph(op, (1, 700), -12, -12) for op in (LstmCell(scale=0.0031, zero_point=-9), GruCell())]
    graphs += [time_filter(rng, DType.INT16, 21, 150, rank=2), time_filter(rng, DType.INT8, 8, 5, offset=-17)]
    graphs += [each for _ in range(30) for each in (random_cell(rng), random_time_filter(rng))]
    check_kernels(tiles(name), CORES[name], graphs, cases_per_kernel=6)


def test_float_tiles_are_within_their_bounds():
    rng = np.random.default_rng(0)
    graphs = [each for _ in range(20) for each in (random_float_cell(rng), random_time_filter(rng, DType.FLOAT32))]
    check_kernels(tiles("helium_float"), "cortex-m55", graphs, cases_per_kernel=5)


@pytest.mark.parametrize("target", ["host", "cortex-m55"])
def test_a_float_cell_is_accurate_over_all_floats(target):
    """With the update gate shut, a GRU gives the tanh of its new gate. A NaN must not index past the table."""
    x = np.float32([*np.linspace(-12, 12, 1001), 1e-20, -3e38, np.inf, -np.inf, np.nan])
    gates = np.concatenate([np.full_like(x, -np.inf), x])[None]
    graph = cell_graph(GruCell(resets=False), (1, x.size))
    emitter = build(graph, Options(target=target, name="net")).fit.emitter
    options = {"cflags": SANITIZERS} if target == "host" else {}
    ((raw,),) = run_emitted(emitter, [[gates, np.zeros_like(gates), np.zeros_like(x)]], **options).outputs
    assert np.abs(np.frombuffer(raw, np.float32) - np.tanh(np.float64(x)))[:-1].max() < 2**-22
