"""Folding, on graphs from the builder. The oracle is the reference's own answer for the graph before it is folded."""

from dataclasses import replace

import numpy as np
import pytest

from aotc import builder as b
from aotc.ir import DType, Quant, Tensor, verify
from aotc.ops.reference import evaluate
from aotc.quantize import fold_pairs

INPUT_STEP, STEP = 0.0301237, 0.0413579  # in no simple ratio, so that there are no ties
SHAPE = (1, 7, 6, 4)
rng = np.random.default_rng(0)
IMAGE = rng.normal(size=SHAPE).astype(np.float32)


def pair(x, scale=STEP, **options):
    return b.dequantize(b.quantize(x, scale=scale, zero_point=3, rounding="even", **options))


def floats(*shape):
    return b.constant(rng.uniform(0.2, 1, shape).astype(np.float32))


def weights(*shape, axis=0):
    """The builder would dequantize a constant at once, so this is an input until `unfolded` fills it in."""
    return b.dequantize(b.input(f"weights along {axis}", shape, scale=1.0))


def filled(x):
    if not x.name.startswith("weights"):
        return x
    axis = int(x.name[-1])
    quant = Quant.per_axis(rng.uniform(0.001, 0.003, x.shape[axis]).astype(np.float32), 0, axis)
    return Tensor.constant("weights", rng.integers(-127, 128, x.shape, np.int8), quant)


def plus(x, y):
    return b.arithmetic(x, y, operation="add")


def conv(x):
    return b.conv2d(x, weights(4, 3, 3, 4), padding=((1, 1), (1, 1)))


def unfolded(layer):
    x = b.input("x", SHAPE, "float32")
    graph = b.model(pair(layer(pair(x, INPUT_STEP))))
    nodes = (replace(node, inputs=tuple(map(filled, node.inputs))) for node in graph.nodes)
    return replace(graph, inputs=graph.inputs[:1], nodes=tuple(nodes))


# Each with the integer operators that it becomes.
LAYERS = {
    "conv2d bias_add requantize clamp": lambda x: b.relu(b.bias_add(conv(x), floats(4))),
    "requantize clamp": lambda x: b.minimum(x, floats()),
    "conv2d bias_add requantize": lambda x: b.batch_norm(conv(x), *(floats(4) for _ in range(4))),
    "conv2d requantize add": lambda x: plus(pair(conv(x)), x),
    "conv_transpose requantize": lambda x: b.conv_transpose(x, weights(2, 3, 3, 4), strides=(2, 2)),
    "dense requantize": lambda x: b.dense(x, weights(5, 4)),
    "dense bias_add requantize": lambda x: plus(b.matmul(x, weights(4, 5, axis=1)), floats(5)),
    "matmul": lambda x: b.matmul(x, pair(b.reshape(x, shape=(1, 7, 4, 6)), INPUT_STEP)),
    "max_pool requantize": lambda x: b.max_pool(x, size=(2, 2), padding=((1, 0), (0, 1))),
    "slice slice maximum requantize": lambda x: b.max_pool(x, size=(2, 1), strides=(1, 1), dilations=(3, 1)),
    "average_pool": lambda x: b.average_pool(x, size=(3, 3), padding=((1, 1), (1, 1))),
    "resize": lambda x: b.resize(x, size=(11, 9), interpolation="cubic"),
    "grid_sample": lambda x: b.grid_sample(x, floats(1, 5, 5, 2)),
    "mean": lambda x: b.mean(x, axes=(1, 2)),
    "softmax": lambda x: b.softmax(x, beta=2.0),
    "standardize requantize": lambda x: b.standardize(x, axes=(3,), epsilon=1e-3),
    "affine": lambda x: b.arithmetic(x, floats(4), operation="div"),
    "dequantize unary arithmetic quantize": lambda x: b.arithmetic(x, b.unary(x, function="logistic"), operation="mul"),
    "requantize pad": lambda x: b.pad(x, padding=((0, 0), (1, 1), (0, 0), (0, 0)), value=4.5),
}


def steps_apart(graph, folded):
    verify(folded)
    return np.rint(np.abs(evaluate(folded, [IMAGE])[0] - evaluate(graph, [IMAGE])[0]) / STEP)


@pytest.mark.parametrize("operators", LAYERS)
def test_a_layer_between_pairs_becomes_integer(operators):
    graph = unfolded(LAYERS[operators])
    folded = fold_pairs(graph)
    assert [node.op.name for node in folded.nodes if node.op.name != "reshape"][1:-1] == operators.split()
    steps = steps_apart(graph, folded)
    assert steps.max() <= 1 and steps.mean() < 0.01


def test_what_has_no_integer_form_stays_float():
    graph = unfolded(b.log_softmax)
    folded = fold_pairs(graph)
    assert all(node.output.type.dtype is DType.FLOAT32 for node in folded.nodes[1:-2])
    assert not steps_apart(graph, folded).any()


def test_a_quantize_that_rounds_otherwise_is_kept():
    x = b.input("x", SHAPE, "float32")
    graph = b.model(b.quantize(pair(x), scale=2 * STEP))
    assert [node.op for node in fold_pairs(graph).nodes] == [node.op for node in graph.nodes]


@pytest.mark.parametrize("layer", [conv, lambda x: b.average_pool(x, size=(2, 2)), b.softmax])
def test_a_layer_whose_input_has_no_known_range_stays_float(layer):
    graph = unfolded(lambda x: layer(b.conv2d(x, floats(4, 1, 1, 4))))
    folded = fold_pairs(graph)
    assert [node.output.type.dtype for node in folded.nodes[1:-2]] == [DType.FLOAT32] * 3
    assert not steps_apart(graph, folded).any()


def interpolated(x):
    """As PyTorch takes a linear upsampling apart."""
    x = b.unary(x, function="leaky_relu", alpha=0.1)
    left, right = (b.gather(x, b.constant(np.arange(each, each + 30, dtype=np.int32) // 6), axis=2) for each in (0, 6))
    return plus(left, b.arithmetic(b.arithmetic(right, left, operation="sub"), floats(30, 1), operation="mul"))


@pytest.mark.parametrize("layer", [interpolated, lambda x: b.mean(interpolated(x), axes=(3,))])
def test_what_is_computed_in_float_anyway_is_not_rounded_to_16_bits(layer):
    graph = unfolded(layer)
    folded = fold_pairs(graph)
    assert not steps_apart(graph, folded).any()


def test_an_unpaired_tensor_between_16_bit_layers_stays_integer():
    x = pair(b.input("x", SHAPE, "float32"), INPUT_STEP / 256, dtype="int16")
    graph = b.model(pair(plus(b.minimum(x, floats()), x)))
    folded = fold_pairs(graph)
    assert "arithmetic" not in [node.op.name for node in folded.nodes]
    assert steps_apart(graph, folded).max() <= 1


def test_many_floats_are_joined_before_they_are_quantized():
    x = b.input("x", SHAPE, "float32")
    graph = b.model(pair(b.concat(*(plus(x, floats()) for _ in range(20)), axis=0)))
    assert [node.op.name for node in fold_pairs(graph).nodes][20:] == ["concat", "quantize", "dequantize"]
