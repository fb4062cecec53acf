import math

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from aotc.errors import InputError
from tests.support.tflite_models import (
    SAME,
    VALID,
    TfliteModel,
    activations,
    assert_matches,
    paddings,
    random_array,
    rngs,
    run_litert,
    run_micro,
)

# The types of the activations, the weights and the bias.
INT8, INT4 = ("int8", "int8", "int32"), ("int8", "int4", "int32")
WIDE, WIDE_NARROW_BIAS = ("int16", "int8", "int64"), ("int16", "int8", "int32")
LEGACY = ("uint8", "uint8", "int32")


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def layer(code, rng, types, x_shape, w_shape, y_shape, per_channel=True, has_bias=True, *, weights=None, **options):
    """A model of one weighted layer, with an output scale at which few results saturate."""
    activation_type, weight_type, bias_type = types
    axis = 3 if code == "DEPTHWISE_CONV_2D" else 0
    filters, model = w_shape[axis], TfliteModel()
    zero_points = [0, 0] if activation_type == "int16" else random_array(rng, 2, activation_type)
    x_scale = np.float32(rng.uniform(0.005, 0.05) / (256 if activation_type == "int16" else 1))
    w_scales = rng.uniform(0.002, 0.01, filters if per_channel else 1).astype(np.float32)
    greatest, spread = (7, 4) if weight_type == "int4" else (127, 70)
    if weights is None:
        weights = rng.integers(-greatest, greatest + 1, w_shape).astype("uint8" if types == LEGACY else "int8")
    w_zero_point = rng.integers(100, 156) if types == LEGACY else 0
    inputs = [
        model.input(x_shape, activation_type, x_scale, zero_points[0]),
        model.constant(weights, w_scales, w_zero_point, axis=axis, dtype=weight_type),
    ]
    if has_bias:
        inputs.append(model.constant(rng.integers(-3000, 3000, filters).astype(bias_type), x_scale * w_scales))
    y_scale = x_scale * w_scales.max() * spread * math.sqrt(weights.size / filters) * rng.uniform(1, 3)
    model.op(code, inputs, model.tensor(activation_type, y_scale, zero_points[1], shape=y_shape), **options)
    return model


def convolution(code, rng, types, x_shape, w_shape, strides, dilations, padding, **options):
    lengths = [
        -(-(length - (padding == VALID) * (size - 1) * dilation) // stride)
        for length, size, stride, dilation in zip(x_shape[1:3], w_shape[1:3], strides, dilations, strict=True)
    ]
    if min(lengths) < 1:
        reject()
    options["stride_h"], options["stride_w"] = strides
    options["dilation_h_factor"], options["dilation_w_factor"] = dilations
    y_shape = (x_shape[0], *lengths, w_shape[3 if code == "DEPTHWISE_CONV_2D" else 0])
    return layer(code, rng, types, x_shape, w_shape, y_shape, padding=padding, **options)


def dense(rng, types, x_shape, filters, y_shape, **options):
    return layer("FULLY_CONNECTED", rng, types, x_shape, (filters, x_shape[-1]), y_shape, **options)


geometries = st.fixed_dictionaries({"strides": pairs(1, 3), "dilations": pairs(1, 3), "padding": paddings})
tails = st.fixed_dictionaries(
    {"per_channel": st.booleans(), "has_bias": st.booleans(), "fused_activation_function": activations}
)
counts = st.integers(1, 7)


@pytest.mark.parametrize("types", [INT8, INT4, WIDE, WIDE_NARROW_BIAS])
@given(rngs, st.integers(1, 2), pairs(1, 9), pairs(1, 4), counts, counts, st.integers(1, 3), geometries, tails)
def test_conv(types, rng, batch, image, size, depth, filters, groups, geometry, tail):
    shapes = (batch, *image, depth * groups), (filters * groups, *size, depth)
    assert_matches(convolution("CONV_2D", rng, types, *shapes, **geometry, **tail))


@pytest.mark.parametrize("types", [INT8, INT4, WIDE])
@given(rngs, st.integers(1, 2), pairs(1, 9), pairs(1, 4), counts, st.integers(1, 4), geometries, tails)
def test_depthwise(types, rng, batch, image, size, channels, multiplier, geometry, tail):
    shapes = (batch, *image, channels), (1, *size, channels * multiplier)
    code = "DEPTHWISE_CONV_2D"
    assert_matches(convolution(code, rng, types, *shapes, depth_multiplier=multiplier, **geometry, **tail))


@pytest.mark.parametrize("types", [INT8, INT4, WIDE, WIDE_NARROW_BIAS])
@given(rngs, st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(1, 40), counts, st.booleans(), tails)
def test_dense(types, rng, outer, depth, filters, keep, tail):
    tail["per_channel"] &= types != INT4  # which TFLite Micro refuses
    y_shape = (*outer, filters) if keep else (math.prod(outer), filters)
    assert_matches(dense(rng, types, (*outer, depth), filters, y_shape, keep_num_dims=keep, **tail))


@given(rngs, st.sampled_from(["CONV_2D", "DEPTHWISE_CONV_2D"]), pairs(1, 9), pairs(1, 4), counts, geometries)
def test_legacy_uint8_convolutions(rng, code, image, size, channels, geometry):
    w_shape, options = (3, *size, channels), {}
    if code == "DEPTHWISE_CONV_2D":
        w_shape, options = (1, *size, channels), {"depth_multiplier": 1}
    model = convolution(code, rng, LEGACY, (1, *image, channels), w_shape, per_channel=False, **geometry, **options)
    assert_matches(model, run_litert)


@given(rngs)
def test_kernel_taller_than_the_input(rng):
    assert_matches(convolution("CONV_2D", rng, INT8, (1, 2, 5, 3), (4, 7, 3, 3), (1, 1), (2, 1), SAME))


def test_16_bit_sums_that_overflow_32_bits():
    weights = np.full((2, 2048), 127, np.int8)
    model = dense(np.random.default_rng(0), WIDE, (1, 2048), 2, (1, 2), weights=weights)
    model.subgraph.tensors[-1].quantization.scale *= 100
    steps = [[np.full((1, 2048), value, np.int16)] for value in (32767, -32768, 20000)]
    assert all(1000 < abs(int(y[0, 0])) < 32767 for (y,) in run_micro(model, steps))
    assert_matches(model, steps=steps)


@pytest.mark.parametrize("code", ["FULLY_CONNECTED", "CONV_2D"])
@pytest.mark.parametrize("seed", range(5))
def test_scales_are_multiplied_in_the_runtime_s_precision(code, seed):
    # Biases on both sides of every output step, so large that the last bit of a float32 product would show.
    x_scale, w_scale, y_scale = np.random.default_rng(seed).uniform([0.01, 0.01, 800], [0.02, 0.02, 1600]).astype("f4")
    step_edges = (np.arange(-126, 126) + 0.5) * float(y_scale) / float(x_scale) / float(w_scale)
    bias = np.add.outer(step_edges, np.arange(-40, 40, 8)).ravel().astype(np.int32)
    pixel, options = ((1, 1), {"stride_h": 1, "stride_w": 1}) if code == "CONV_2D" else ((), {})
    model = TfliteModel()
    inputs = [
        model.input((1, *pixel, 1), scale=x_scale),
        model.constant(np.zeros((bias.size, *pixel, 1), np.int8), w_scale),
        model.constant(bias, x_scale * w_scale),
    ]
    model.op(code, inputs, model.tensor(scale=y_scale), **options)
    assert_matches(model, steps=1)


def test_scales_near_1e_9():
    model = dense(np.random.default_rng(0), INT8, (4, 9), 6, (4, 6))
    model.subgraph.tensors[1].quantization.scale[::2] = [1e-9, 3.9e-9, 1e-12]
    assert_matches(model)


def test_bias_with_its_scales_on_the_weights_axis():
    rng = np.random.default_rng(0)
    model = convolution("DEPTHWISE_CONV_2D", rng, INT8, (1, 3, 3, 4), (1, 2, 2, 4), (1, 1), (1, 1), SAME)
    model.subgraph.tensors[2].quantization.quantizedDimension = 3
    assert [node.op.name for node in model.graph().nodes] == ["conv2d", "bias_add", "requantize"]


def test_an_input_that_is_always_zero_may_have_a_scale_of_zero():
    model = dense(np.random.default_rng(0), WIDE, (1, 4), 3, (1, 3), has_bias=False)
    model.subgraph.tensors[0].quantization.scale[0] = 0
    assert_matches(model, steps=[[np.zeros((1, 4), np.int16)]])


def test_an_infinite_scale_is_the_converter_s_fault():
    model = dense(np.random.default_rng(0), WIDE, (1, 4), 3, (1, 3))
    model.subgraph.tensors[1].quantization.scale[0] = np.inf
    with pytest.raises(InputError, match=r"misquantized.*fixed batch size"):
        model.graph()
