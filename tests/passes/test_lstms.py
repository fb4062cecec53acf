import numpy as np
import pytest

from aotc.ops.loop import Loop
from aotc.passes.lstms import expand_lstms
from tests.support.passes import assert_same_outputs
from tests.support.tflite_stateful import float_lstm, lstm

MODELS = {
    "int8": lambda rng: lstm(rng, (2, 5, 3), 4, cell_clip=0.4),
    "int16": lambda rng: lstm(rng, (1, 5, 3), 4, "int16"),
    "float32": lambda rng: float_lstm(rng, 2, 5, 3, 4),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fused_lstm_becomes_a_loop_with_its_results(name):
    graph = MODELS[name](np.random.default_rng(0)).graph()
    expanded = expand_lstms(graph)
    (loop,) = (node.op for node in expanded.nodes if type(node.op) is Loop)
    assert [loop.body.nodes[0].op.name, loop.body.nodes[-1].op.name] == ["dense", "lstm_cell"]
    assert_same_outputs(graph, expanded)
