"""Each operator between a dequantize and a quantize, against ONNX Runtime."""

import numpy as np
import pytest

import aotc
from aotc.frontend.onnx import read
from aotc.ir import DType
from aotc.ops.reference import evaluate
from aotc.passes.layout import convert_layout
from aotc.passes.tables import tabulate
from tests.support.fuzz import is_soaking
from tests.support.onnx_layers import FLOAT_LAYERS, INTEGER_LAYERS, QOPERATORS, conv
from tests.support.onnx_models import Net, run_onnx
from tests.support.tools import require


def float_operators(graph):
    """But for the conversions at the edges."""
    floats = [node for node in graph.nodes if any(t.type.dtype is DType.FLOAT32 for t in node.outputs)]
    return [node.op.name for node in floats if node.outputs[0] not in graph.outputs.values()]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("name", INTEGER_LAYERS)
def test_patterns_become_integer_layers(name, dtype):
    net = Net(dtype)
    y = net.qdq(INTEGER_LAYERS[name](net))
    assert float_operators(net.check(y, graph=tabulate(convert_layout(net.check(y))))) == []


@pytest.mark.parametrize("name", FLOAT_LAYERS)
def test_the_rest_runs_in_float(name):
    net = Net()
    assert float_operators(net.check(net.qdq(FLOAT_LAYERS[name](net))))


@pytest.mark.parametrize("name", INTEGER_LAYERS | FLOAT_LAYERS)
def test_before_folding_the_graph_computes_the_files_floats(name):
    net = Net()
    model = net.model((INTEGER_LAYERS | FLOAT_LAYERS)[name](net))
    (got,) = evaluate(read(model.SerializeToString()), list(net.feeds.values()))
    np.testing.assert_allclose(got, run_onnx(model, net.feeds)[0], rtol=1e-4, atol=1e-5)


@pytest.mark.soak
@pytest.mark.parametrize("name", [*FLOAT_LAYERS, *list(INTEGER_LAYERS)[:: 1 if is_soaking() else 6]])
def test_the_c_computes_the_same(name):
    require("cc")
    net = Net()
    result = aotc.verify(net.graph(net.qdq((INTEGER_LAYERS | FLOAT_LAYERS)[name](net))), net.feeds, target="host")
    assert result, str(result)


@pytest.mark.parametrize("name", ["conv relu6", "conv batch norm relu pool", "average pool", "cubic", "softmax", "sum"])
def test_a_result_that_stays_float_is_much_finer_than_a_step(name):
    net = Net()
    y = INTEGER_LAYERS[name](net)
    net.parameters(y)
    net.step /= 16
    net.check(y)


@pytest.mark.parametrize(
    "layer",
    [
        lambda n: n.node("GroupNormalization", n.image(), n.floats(4), n.floats(4), num_groups=2),
        lambda n: n.node("RMSNormalization", n.image(), n.floats(6)),
        lambda n: n.node("Attention", n.image(), n.image(1, 4, 5, 6), n.image(1, 4, 5, 3)),
    ],
    ids=["group norm", "rms norm", "attention"],
)
def test_operators_of_recent_opsets(layer):
    net = Net(opset=23)
    net.check(net.qdq(layer(net)))


def test_sixteen_bit_activations():
    net = Net(np.int16, opset=21)
    x = net.image()
    net.check(net.qdq(net.node("Add", net.node("Relu", x), net.image())))
    net.check(net.qdq(net.node("Conv", x, net.weights(5, 4, 3, 3, axis=0))))


def test_opset_10_has_attributes_where_later_ones_have_inputs():
    net = Net(opset=10)
    x = net.node("Clip", net.node("Pad", net.image(), pads=[0, 0, 1, 0, 0, 0, 0, 1]), min=-1.0, max=1.0)
    x = net.node("Resize", net.node("Squeeze", net.node("Unsqueeze", x, axes=[0]), axes=[0]), [1.0, 1.0, 2.0, 1.5])
    net.check(net.qdq(net.node("Softmax", net.qdq(net.node("ReduceMax", x, axes=[3])))))


def test_arg_max_compares_the_stored_integers():
    net = Net()
    assert float_operators(net.check(net.node("ArgMax", net.image(), axis=1, keepdims=0))) == []


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("name", QOPERATORS)
def test_qoperators(name, dtype):
    net = Net(dtype)
    y = QOPERATORS[name](net, np.float32(0.021), dtype(np.iinfo(dtype).min + 100))
    assert float_operators(tabulate(net.check(y))) == []


def test_raw_integers_move_and_an_integer_input_gets_its_scale():
    net = Net()
    x = net.node("Transpose", net.input(data=net.rng.integers(0, 256, (1, 6, 6, 4), np.uint8)), perm=[0, 3, 1, 2])
    x = net.node("MaxPool", net.node("Pad", x, [0, 0, 1, 1, 0, 0, 0, 0]), kernel_shape=[2, 2])
    graph = net.check(net.qdq(conv(net, net.node("DequantizeLinear", x, 0.5, np.uint8(7)))))
    assert (graph.inputs[0].type.scale, graph.inputs[0].type.zero_point) == (0.5, 7)
    assert "reinterpret" not in [node.op.name for node in graph.nodes]
