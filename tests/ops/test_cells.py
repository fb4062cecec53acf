import numpy as np
import pytest

from aotc.ir import DType
from aotc.ops.cells import GruCell, LstmCell
from aotc.ops.reference import evaluate
from tests.support.cells import cell_graph
from tests.support.running import assert_compiles_exactly

CELLS = {
    "gru": (GruCell(), -12, -15),
    "gru with headroom": (GruCell(), -9, -12),
    "gru that resets first": (GruCell(resets=False), -11, -15),
    "lstm with headroom": (LstmCell(scale=2.0**-15, dtype=DType.INT16), -10, -13),
}


@pytest.mark.parametrize("name", CELLS)
def test_an_integer_cell_is_near_the_float_one(name):
    op, gate_power, state_power = CELLS[name]
    graph, rng = cell_graph(op, (50, 40), gate_power, state_power), np.random.default_rng(0)
    stored = [rng.integers(-(2**15), 2**15, x.shape).astype(np.int16) for x in graph.inputs]
    stored[2] //= 2
    reals = [np.float32(each * x.type.scale) for each, x in zip(stored, graph.inputs, strict=True)]
    wanted = evaluate(cell_graph(op if isinstance(op, GruCell) else LstmCell(), (50, 40)), reals)
    bound = np.exp(-8) * (np.abs(reals[1]).max() + np.abs(reals[2]).max())  # gates saturate at 8
    for got, expected, x in zip(evaluate(graph, stored), wanted, graph.outputs.values(), strict=True):
        assert np.abs(got * x.type.scale - expected).max() < bound


@pytest.mark.parametrize("name", CELLS)
def test_an_integer_cell_compiles(name):
    op, *powers = CELLS[name]
    assert_compiles_exactly(cell_graph(op, (2, 13), *powers))


@pytest.mark.parametrize("resets", [True, False])
def test_a_float_gru_compiles(resets):
    assert_compiles_exactly(cell_graph(GruCell(resets=resets)))
