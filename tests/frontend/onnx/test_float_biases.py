"""A float bias lies between two whole sums. Rounded to either, it would change about one result in a hundred here."""

import numpy as np
import pytest

from aotc.ops.reference import evaluate
from tests.support.onnx_layers import batch_norm
from tests.support.onnx_models import Net, run_onnx
from tests.support.running import assert_compiles_exactly


def small(n, *shape, axis=0):
    """Weights so small that one sum is a good part of a step of the result."""
    scales = n.rng.uniform(0.05, 0.1, shape[axis]).astype(np.float32)
    return n.node("DequantizeLinear", n.rng.integers(-5, 6, shape, np.int8), scales, axis=axis)


def conv(n, x):
    return n.node("Conv", x, small(n, 8, 8, 3, 3), n.floats(8), pads=[1, 1, 1, 1])


LAYERS = {
    "conv": conv,
    "pointwise": lambda n, x: n.node("Relu", n.node("Conv", x, small(n, 8, 8, 1, 1), n.floats(8))),
    "depthwise": lambda n, x: n.node("Conv", x, small(n, 8, 1, 3, 3), n.floats(8), group=8),
    "transposed": lambda n, x: n.node("ConvTranspose", x, small(n, 8, 4, 2, 2, axis=1), n.floats(4), strides=[2, 2]),
    "dense": lambda n, x: n.node("Add", n.node("MatMul", x, small(n, 12, 9, axis=1)), n.floats(9)),
    "batch norm": lambda n, x: batch_norm(n, conv(n, x), 8),
    "residual": lambda n, x: n.node("Add", n.qdq(conv(n, x)), x),
    "float result": lambda n, x: n.node("Abs", conv(n, x)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_the_reference_equals_onnx_runtime(name):
    net = Net(np.int8)
    y = net.qdq(LAYERS[name](net, net.image(1, 8, 12, 12)))
    (got,), (want,) = evaluate(net.graph(y), list(net.feeds.values())), run_onnx(net.model(y), net.feeds)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("target", ["host", "cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x"])
def test_the_c_equals_the_reference(target):
    net = Net()
    x = net.image(1, 8, 12, 12)
    assert_compiles_exactly(net.graph(*(net.qdq(layer(net, x)) for layer in LAYERS.values())), target)
