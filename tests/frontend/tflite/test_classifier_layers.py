"""What a typical classifier has besides its weighted layers."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support.tflite_models import SAME, TfliteModel, activations, assert_matches, paddings, rngs

pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))
shapes = st.lists(st.integers(1, 5), min_size=1, max_size=4)


def quantization(rng, dtype="int8"):
    return (
        (dtype, rng.uniform(0.02, 0.2), rng.integers(-128, 128))
        if dtype == "int8"
        else (dtype, rng.uniform(1e-4, 1e-3))
    )


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("code", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@given(rngs, st.lists(st.integers(1, 8), min_size=4, max_size=4), pairs, pairs, paddings, activations)
def test_pool(code, dtype, rng, shape, size, strides, padding, activation):
    assume(padding == SAME or (size[0] <= shape[1] and size[1] <= shape[2]))
    model = TfliteModel()
    x = model.input(shape, *quantization(rng, dtype))
    window = {"filter_height": size[0], "filter_width": size[1], "stride_h": strides[0], "stride_w": strides[1]}
    model.op(code, [x], model.like(x), padding=padding, fused_activation_function=activation, **window)
    assert_matches(model)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@given(rngs, shapes, activations)
def test_add(dtype, rng, shape, activation):
    model = TfliteModel()
    a, b = (
        model.input(np.where(rng.random(len(shape)) < 0.7, shape, 1).tolist(), *quantization(rng, dtype)) for _ in "ab"
    )
    y = model.tensor(*quantization(rng, dtype))
    model.op("ADD", [a, b], y, fused_activation_function=activation, pot_scale_int16=False)
    assert_matches(model)


@given(rngs, shapes, st.integers(1, 300), st.sampled_from([1.0, 0.3, 2.5]), st.sampled_from(["int8", "int16"]))
def test_softmax(rng, outer, classes, beta, dtype):
    model, limits = TfliteModel(), np.iinfo(dtype)
    x, shape = model.input((*outer, classes), *quantization(rng)), (*outer, classes)
    model.op("SOFTMAX", [x], model.tensor(dtype, 2.0**-limits.bits, limits.min, shape=shape), beta=beta)
    assert_matches(model)


def test_several_inputs_and_outputs_keep_the_model_s_order():
    model, rng = TfliteModel(), np.random.default_rng(0)
    a, b, c = (model.input((2, 3), *quantization(rng)) for _ in "abc")
    first = model.op("ADD", [c, a], model.tensor(*quantization(rng)))
    second = model.op("ADD", [first, b], model.tensor(*quantization(rng)))
    model.outputs = [second, first]
    assert_matches(model)
