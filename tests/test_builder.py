import inspect
import re
from pathlib import Path

import numpy as np
import pytest

from aotc import InputError
from aotc import builder as b
from aotc.ir import operators
from aotc.ops.reference import evaluate
from tests.support.running import assert_compiles_exactly

RNG = np.random.default_rng(0)
WEIGHTS = b.constant(RNG.integers(-127, 128, (4, 3, 3, 2)), "int8", scale=[0.01, 0.02, 0.01, 0.03])
BIAS = np.array([500, -300, 0, 900])


def layer(x, bias=BIAS, weights=WEIGHTS, axis=-1, **attributes):
    return b.relu(b.requantize(b.bias_add(b.conv2d(x, weights, **attributes), bias, axis=axis), scale=0.5))


def image(shape=(1, 6, 5, 2)):
    return b.input("image", shape, np.int8, scale=0.1, zero_point=-3)


def kernels(built):
    return [node.op.name for node in built.program.graph.nodes]


def test_a_layer_written_by_hand_is_one_kernel():
    assert kernels(assert_compiles_exactly(b.model(layer(image(), strides=[2, 1])))) == ["fused"]


def test_a_bias_may_be_a_run_time_input():
    graph = b.model(layer(image(), b.input("bias", [4], "int32")))
    assert [tensor.name for tensor in graph.inputs] == ["image", "bias"]
    assert_compiles_exactly(graph)


@pytest.mark.parametrize("axis", [1, -3])
def test_an_nchw_layer_is_one_kernel_too(axis):
    y = layer(image((1, 2, 6, 5)), weights=b.transpose(WEIGHTS, permutation=(0, 3, 1, 2)), axis=axis, layout="nchw")
    built = assert_compiles_exactly(b.model(y), options={"input_layout": "nhwc", "output_layout": "nhwc"})
    assert kernels(built) == ["fused"]


@pytest.mark.parametrize("axis", [1, -2])
def test_a_bias_on_a_spatial_axis(axis):
    assert_compiles_exactly(b.model(layer(image((1, 6, 6, 2)), axis=axis)))


def test_plain_arrays_compute_at_once():
    sums = b.conv2d(np.ones((1, 2, 2, 1), np.int8), np.full((2, 2, 2, 1), 3, np.int8))
    assert isinstance(sums, np.ndarray)
    assert b.relu(b.requantize(b.bias_add(sums, [8, -20]), scale=4)).tolist() == [[[[5, 0]]]]
    assert b.bias_add(np.zeros((2, 3)), [1.0, 2.0], axis=-2).tolist() == [[1, 1, 1], [2, 2, 2]]
    assert b.concat([1, 2], [3]).tolist() == [1, 2, 3]


def test_constants_compute_at_once_and_keep_their_scales():
    data = RNG.integers(-128, 128, (1, 6, 5, 2), np.int8)
    y = layer(b.constant(data, scale=0.1, zero_point=-3))
    assert (y.scale, y.zero_point, y.dtype, y.shape) == (0.5, 0, np.int8, (1, 4, 3, 4))
    np.testing.assert_array_equal(y, evaluate(b.model({"y": layer(image())}), [data])[0])


def test_every_operator_has_a_function_with_its_keywords_and_help():
    for name in operators().keys() - {"fused", "loop"}:
        assert name in dir(b)
        assert getattr(b, name).__doc__.startswith(inspect.cleandoc(operators()[name].__doc__))
    parameters = inspect.signature(b.conv2d).parameters
    assert list(parameters)[:2] == ["x", "weights"]
    assert parameters["strides"].default == (1, 1)
    assert "layout: 'nhwc' | 'nchw'" in b.conv2d.__doc__


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: b.conv2d(image(), WEIGHTS, stride=(2, 2)), "Did you mean 'strides'"),
        (lambda: b.conv2d(image(), WEIGHTS, strides=2), r"strides of conv2d must be \(int, \.\.\.\), not 2"),
        (lambda: b.conv2d(image()), r"takes \(x, weights\)"),
        (lambda: b.conv2d(image((1, 6, 5, 3)), WEIGHTS), "divides the input's channels"),
        (lambda: b.requantize(image()), "needs a value for scale"),
        (lambda: b.constant([1.5], "int8"), "not all int8"),
        (lambda: b.constant([200], "int8"), "not all int8"),
        (lambda: b.input("x", (2,), "float64"), "a dtype of"),
        (lambda: np.asarray(image()), "depends on an input"),
        (lambda: b.model([b.relu([1])]), "plain array"),
        (lambda: b.model(b.add(image(), image(), scale=1)), "same name"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[1] / "docs" / "builder.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    assert (tmp_path / "generated" / "net.h").exists()
