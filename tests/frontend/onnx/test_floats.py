"""Float models, those with narrow weights, and those that are quantized only in part, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import aotc
from aotc.compiler.pipeline import PASSES, run_passes
from aotc.errors import InputError
from aotc.frontend import load
from aotc.frontend.onnx import read
from aotc.ir import DType
from aotc.ops.reference import evaluate
from aotc.passes.layout import explain_layout
from tests.support.fuzz import is_soaking
from tests.support.onnx_layers import FLOAT_LAYERS, INTEGER_LAYERS, MS, NARROW_WEIGHTS, batch_norm, conv, group_norm
from tests.support.onnx_models import FloatNet, Net, run_onnx
from tests.support.running import assert_compiles_exactly

LAYERS = INTEGER_LAYERS | FLOAT_LAYERS


def assert_is_close(graph, net, y, tolerance=1e-5):
    (got,), (want,) = evaluate(graph, list(net.feeds.values())), run_onnx(net.model(y), net.feeds)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(), strict=True)


def integer_results(graph):
    return [node.op.name for node in graph.nodes if node.outputs[0].type.quant]


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_is_float_throughout(name):
    net = FloatNet()
    graph = net.graph(y := LAYERS[name](net))
    assert_is_close(graph, net, y)
    assert integer_results(graph) == []


@pytest.mark.soak
@pytest.mark.parametrize("name", list(LAYERS)[:: 1 if is_soaking() else 6])
def test_the_c_computes_the_same(name):
    net = FloatNet()
    assert_compiles_exactly(net.graph(LAYERS[name](net)))


def test_pixels_that_are_cast_to_float_are_not_rounded_again():
    net = FloatNet()
    x = net.node("Cast", net.input(data=net.rng.integers(0, 256, (1, 4, 9, 9), np.uint8)), to=TensorProto.FLOAT)
    y = conv(net, net.node("AveragePool", net.node("Div", x, 255.0), kernel_shape=[3, 3]))
    assert_is_close(net.graph(y), net, y, 1e-6)


@pytest.mark.parametrize("code", ["Conv", "ConvTranspose"])
def test_float_weights_between_pairs_are_kept(code):
    net = Net()
    weights = net.floats(4, 4, 2, 2)
    graph = net.check(net.qdq(conv(net, net.qdq(net.node(code, net.image(), weights)))))
    first, second = (node.inputs[1] for node in graph.nodes if node.op.has_filters)
    assert sorted(first.data.flat) == sorted(weights.flat) and second.type.dtype is DType.INT8


def test_only_the_edges_are_transposed():
    net = FloatNet()
    x = net.node("Clip", batch_norm(net, group_norm(net, conv(net, filters=4, pads=[1] * 4)), 4), 0.0, 6.0)
    x = net.node("Flatten", net.node("MaxPool", conv(net, x), kernel_shape=[2, 2]))
    graph = net.graph(net.node("Gemm", x, net.weights(3, 60), net.floats(3), transB=1))
    (only,) = explain_layout(run_passes(graph, PASSES, aotc.Options()))
    assert "input 'in0'" in only


@pytest.mark.parametrize("name", NARROW_WEIGHTS)
def test_narrow_weights_give_the_float_model_that_has_them(name):
    net = Net(opset=21)
    graph = net.graph(y := NARROW_WEIGHTS[name](net))
    assert_is_close(graph, net, y)
    assert integer_results(graph) == []


def test_a_dynamic_lstm_is_the_lstm_with_its_weights():
    net = Net()
    x, stored = net.input(4, 1, 3), [net.rng.integers(0, 256, (1, depth, 20), np.uint8) for depth in (3, 5)]
    scales, points = net.rng.uniform(0.002, 0.006, (1, 20)), np.full((1, 20), 120, np.uint8)
    y = net.node(f"{MS}.DynamicQuantizeLSTM", x, *stored, *[""] * 5, scales, points, scales, points, hidden_size=5)
    assert_is_close(net.graph(y), net, y, 0.02)  # the runtime rounds each step's input to 8 bits
    plain = net.node("LSTM", x, *(((each - 120.0) * scales).mT for each in stored), hidden_size=5)
    assert_is_close(net.graph(y), net, plain)


def test_the_bytes_of_a_dynamic_quantize_are_no_output():
    net = Net()
    model = net.model(net.node("DynamicQuantizeLinear", net.input(3), outputs=3)[0])
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.UINT8
    with pytest.raises(InputError, match="declared as integers"):
        read(model.SerializeToString())


def test_a_float16_model_has_a_float32_interface_and_says_so(tmp_path):
    net, path, notes = Net(), tmp_path / "net.onnx", []
    x, weights = (net.floats(*shape).astype(np.float16) for shape in [(2, 6), (6, 5)])
    onnx.save(net.model(net.node("MatMul", net.input(data=x), weights)), path)
    (got,) = evaluate(load(path, warn=notes.append), [np.float32(x)])
    np.testing.assert_allclose(got, np.float32(x) @ np.float32(weights), atol=1e-5, strict=True)
    assert notes == ["The file has 16-bit floats in 'in0'. The C has float32 there."]


def test_opset_9_has_its_own_slice_and_upsample():
    net = Net(opset=9)
    x = net.node("Slice", net.input(1, 4, 7, 6), starts=[1], ends=[-1], axes=[2])
    y = net.node("Upsample", net.node("Upsample", x, [1.0, 1, 2, 2]), [1.0, 1, 1.5, 2], mode="linear")
    assert_is_close(net.graph(y), net, y)
