import re

import numpy as np
import pytest

from aotc import InputError, Options
from aotc.compiler.importing import read_model
from aotc.ops.reference import evaluate
from tests.support.onnx_models import Net, run_onnx
from tests.support.running import assert_compiles_exactly


@pytest.fixture(params=[11, 19])
def float_model(request, tmp_path):
    net = Net(opset=request.param)
    x = net.node("Conv", net.input(1, 3, 8, 8), net.floats(6, 3, 3, 3) / 5, net.floats(6))
    x = net.node("BatchNormalization", x, *net.floats(3, 6), net.floats(6) ** 2 + 1)
    x = net.node("MaxPool", net.node("Relu", x), kernel_shape=[2, 2], strides=[2, 2])
    x = net.node("Gemm", net.node("Flatten", net.node("Tanh", x)), net.floats(4, 54), net.floats(4), transB=1)
    model = net.model(x)
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    np.savez(tmp_path / "data.npz", in0=net.floats(20, 3, 8, 8))
    return model, tmp_path / "net.onnx", tmp_path / "data.npz"


def test_the_reported_error_is_the_compiled_models(float_model, capfd):
    model, path, data = float_model
    built = assert_compiles_exactly(path, options={"calibrate": data})
    cases = np.load(data)["in0"][:, None]
    expected = np.array([run_onnx(model, {"in0": x})[0] for x in cases])
    worst = np.abs(np.array([evaluate(built.graph, [x])[0] for x in cases]) - expected).max()
    (note,) = (each for each in built.notes if "float" in each)
    assert float(re.search(r"within (\S+)", note)[1]) == pytest.approx(worst, 0.01)
    assert worst < np.ptp(expected) / 40
    assert "affine" not in [node.op.name for node in built.graph.nodes]
    assert capfd.readouterr() == ("", "")


def test_what_cannot_be_calibrated(float_model, tmp_path):
    _, path, data = float_model
    for array, message in ((np.zeros((2, 8, 8, 3)), "Transpose the data"), (np.full((3, 8, 8), np.nan), "NaN")):
        np.save(tmp_path / "bad.npy", array)
        with pytest.raises(InputError, match=message):
            read_model(path, Options(calibrate=tmp_path / "bad.npy"))
    net = Net()
    path.write_bytes(net.model(net.image()).SerializeToString())
    with pytest.raises(InputError, match="already quantized"):
        read_model(path, Options(calibrate=data))


@pytest.mark.parametrize("shape", [(1, 5), (5,), (), (1,), (1, 1), (3, 1), (3, 5)], ids=str)
@pytest.mark.parametrize("code", ["Gemm", "MatMul"])
def test_a_bias_of_any_shape(code, shape, tmp_path):
    net = Net()
    x, weights, bias = net.input(3, 6), net.floats(6, 5), net.floats(*shape) + np.float32(3)
    y = (
        net.node(code, x, weights, bias, beta=2.0)
        if code == "Gemm"
        else net.node("Add", net.node(code, x, weights), bias)
    )
    model = net.model(y)
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "data.npy", cases := net.floats(8, 3, 6))
    graph, _ = read_model(tmp_path / "net.onnx", Options(calibrate=tmp_path / "data.npy"))
    (expected,) = run_onnx(model, {x: cases[0]})
    np.testing.assert_allclose(evaluate(graph, [cases[0]])[0], expected, atol=0.25)
    assert "dense" in [node.op.name for node in graph.nodes]
