"""Odd files that TFLite Micro runs all the same, and those on which it is itself wrong."""

import numpy as np
import pytest

from aotc.frontend.tflite import read
from tests.support.running import assert_compiles_exactly
from tests.support.tflite_models import SAME, TfliteModel, assert_matches, random_array, run_litert, run_micro

CONVOLUTIONS = ["CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"]
WEIGHTED = [*CONVOLUTIONS, "FULLY_CONNECTED"]
BIAS = np.array([3000, -2000, 1000], np.int32)


def layer(code, dtype="int8", *, points=(0, 0, 0), weight_scale=0.01, bias=BIAS, bias_scale=0.0002, per_channel=True):
    """`points` are the zero points of the input, the weights and the output. Without a bias, that is an input."""
    model, shape, count = TfliteModel(), (1, 4, 4, 3), 3 if per_channel else 1
    w_shape, options = (3, 3, 3, 3), {"stride_h": 1, "stride_w": 1, "padding": SAME}
    if code == "DEPTHWISE_CONV_2D":
        w_shape, options = (1, 3, 3, 3), options | {"depth_multiplier": 1}
    elif code == "FULLY_CONNECTED":
        w_shape, options = (3, 3), {"keep_num_dims": True}
    x, data = model.input(shape, dtype, 0.02, points[0]), np.random.default_rng(0).integers(-99, 99, w_shape, np.int8)
    weights = model.constant(data, [weight_scale] * count, points[1], axis=3 * (code == "DEPTHWISE_CONV_2D"))
    bias = model.input((3,), "int32", bias_scale) if bias is None else model.constant(bias, [bias_scale] * count)
    inputs = [model.constant(shape), weights, x, bias] if code == "TRANSPOSE_CONV" else [x, weights, bias]
    model.op(code, inputs, model.tensor(dtype, 0.1, points[2], shape=shape), **options)
    return model


def warnings_of(model):
    """Once it is known to equal TFLite Micro."""
    assert_matches(model)
    read(model.contents(), warn=(warnings := []).append)
    return " ".join(warnings)


@pytest.mark.parametrize("code", WEIGHTED)
def test_the_scale_of_a_bias_matters_only_if_it_changes_the_result(code):
    assert not warnings_of(layer(code))
    assert not warnings_of(layer(code, bias=0 * BIAS, bias_scale=0.5))
    assert not warnings_of(layer(code, bias=0 * BIAS, bias_scale=np.inf))
    assert "Its bias is added as if" in warnings_of(layer(code, bias_scale=0.5))


@pytest.mark.parametrize("code", WEIGHTED)
def test_the_zero_point_of_signed_weights_is_ignored(code):
    assert "zero point of its weights" in warnings_of(layer(code, points=(0, 5, 0)))


@pytest.mark.parametrize("code", CONVOLUTIONS)
@pytest.mark.parametrize(("points", "role"), [((100, 0, 0), "input"), ((0, 0, 100), "output")])
def test_16_bit_convolutions_ignore_zero_points(code, points, role):
    assert f"zero point of its {role}" in warnings_of(layer(code, "int16", points=points, bias=BIAS.astype(np.int64)))


@pytest.mark.parametrize("code", WEIGHTED)
@pytest.mark.parametrize("per_channel", [False, True])
def test_weights_with_a_scale_of_zero(code, per_channel):
    assert_matches(layer(code, points=(0, 0, 7), weight_scale=0, bias_scale=0, per_channel=per_channel))


@pytest.mark.parametrize("code", WEIGHTED)
def test_a_bias_that_is_known_only_at_run_time(code):
    x = random_array(np.random.default_rng(0), (1, 4, 4, 3), "int8")
    assert_compiles_exactly(assert_matches(layer(code, bias=None), steps=[[x, BIAS]]))


def test_dense_weights_with_leading_axes_of_one():
    model = layer("FULLY_CONNECTED", per_channel=False)
    model.subgraph.tensors[1].shape = [1, 1, 3, 3]
    assert_matches(model)


def test_an_empty_part_of_a_concatenation():
    model = TfliteModel()
    x = model.input((1, 4), scale=0.1)
    model.op("CONCATENATION", [x, model.like(x, (1, 0)), x], model.like(x, (1, 8)), axis=1)
    assert_matches(model)


def test_a_transposed_convolution_with_an_int16_bias():
    assert_matches(layer("TRANSPOSE_CONV", "int16", bias=BIAS.astype(np.int16)))


@pytest.mark.parametrize("code", ["TRANSPOSE_CONV", "DEPTHWISE_CONV_2D"])
def test_micro_misreads_the_int32_bias_of_a_16_bit_layer(code):
    """aotc gives what Micro gives for the same numbers in int64."""
    narrow, wide = (layer(code, "int16", bias=BIAS.astype(dtype)) for dtype in (np.int32, np.int64))
    steps = [[random_array(np.random.default_rng(0), (1, 4, 4, 3), "int16")]]
    assert not np.array_equal(next(run_micro(narrow, steps)), next(run_micro(wide, steps)))
    assert_matches(narrow, lambda _, steps: run_micro(wide, steps), steps=steps, atol=code == "TRANSPOSE_CONV")
    if code == "TRANSPOSE_CONV":
        assert_matches(narrow, run_litert, steps=steps)
