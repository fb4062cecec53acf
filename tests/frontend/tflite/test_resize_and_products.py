"""Resizing, batch matrix products and transposed convolutions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.quantization import broadcast_source, quantization, shapes
from tests.support.tflite_models import (
    SAME,
    TfliteModel,
    activations,
    assert_matches,
    paddings,
    random_array,
    rngs,
    run_litert,
    run_micro,
)

few = settings(max_examples=30)


def pairs(greatest):
    return st.tuples(st.integers(1, greatest), st.integers(1, greatest))


@pytest.mark.parametrize(
    ("code", "dtype", "runtime", "atol"),
    [
        ("RESIZE_BILINEAR", "int8", run_micro, 0),
        ("RESIZE_BILINEAR", "int16", run_litert, 0),
        ("RESIZE_BILINEAR", "uint8", run_litert, 1),  # which LiteRT blends in float32
        *(("RESIZE_NEAREST_NEIGHBOR", dtype, run_micro, 0) for dtype in ("int8", "int16", "float32")),
    ],
)
@few
@given(rngs, pairs(12), pairs(40), st.sampled_from([{}, {"align_corners": True}, {"half_pixel_centers": True}]))
def test_resize(code, dtype, runtime, atol, rng, source, size, mode):
    model = TfliteModel()
    x = model.input((2, *source, 3), *quantization(rng, dtype))
    model.op(code, [x, model.constant(size)], model.like(x), **{"align_corners": False, **mode})
    assert_matches(model, runtime, atol=atol)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@few
@given(rngs, shapes, pairs(30), st.integers(1, 20), st.booleans(), st.booleans())
def test_batch_matmul(dtype, rng, batch, size, depth, adj_x, adj_y):
    model = TfliteModel()
    matrices = (size[0], depth)[:: -1 if adj_x else 1], (depth, size[1])[:: -1 if adj_y else 1]
    inputs = [model.input(broadcast_source(rng, batch[:3]) + each, *quantization(rng, dtype, 2)) for each in matrices]
    model.op("BATCH_MATMUL", inputs, model.tensor(*quantization(rng, dtype)), adj_x=adj_x, adj_y=adj_y)
    assert_matches(model)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@settings(max_examples=50)
@given(rngs, pairs(5), pairs(5), pairs(3), paddings, activations, st.booleans())
def test_transposed_convolution(dtype, rng, source, size, strides, padding, activation, has_bias):
    # Any output that the forward convolution would take back to the input's size is allowed.
    source, size, strides = np.array([source, size, strides])
    shape = [2, *((source - 1) * strides + (1 if padding == SAME else size) + rng.integers(strides)).tolist(), 4]
    model, x_quantization, scales = TfliteModel(), quantization(rng, dtype), rng.uniform(0.001, 0.004, 4)
    inputs = [
        model.constant(shape),
        model.constant(random_array(rng, (4, *size, 3), "int8"), scales),
        model.input((2, *source.tolist(), 3), *x_quantization),
    ]
    if has_bias:
        bias = rng.integers(-9999, 9999, 4).astype(np.int32 if dtype == "int8" else np.int64)
        inputs.append(model.constant(bias, scales * x_quantization[1]))
    options = {"stride_h": int(strides[0]), "stride_w": int(strides[1]), "fused_activation_function": activation}
    model.op("TRANSPOSE_CONV", inputs, model.tensor(*quantization(rng, dtype), shape=shape), padding=padding, **options)
    assert_matches(model)


def test_a_transposed_convolution_whose_shape_is_an_input_takes_the_stored_one():
    model, rng = TfliteModel(), np.random.default_rng(0)
    weights = model.constant(random_array(rng, (2, 3, 3, 2), "int8"), 0.01)
    inputs = [model.input((4,), "int32"), weights, model.input((1, 2, 3, 2), scale=0.1)]
    model.op("TRANSPOSE_CONV", inputs, model.tensor(scale=0.3, shape=(1, 4, 6, 2)), stride_h=2, stride_w=2)
    assert_matches(model, steps=[[np.int32([1, 4, 6, 2]), random_array(rng, (1, 2, 3, 2), "int8")]])
