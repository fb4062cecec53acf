"""Reductions and normalisations."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.quantization import quantization, shapes
from tests.support.tflite_models import TfliteModel, assert_matches, rngs, run_litert, run_micro, run_optimized_litert

few = settings(max_examples=20)


def some_axes(rng, rank):
    """Negative and repeated ones too."""
    return rng.integers(-rank, rank, rng.integers(1, min(rank, 4) + 1)).tolist()


@pytest.mark.parametrize(
    ("dtype", "runtime"), [("int8", run_micro), ("int16", run_micro), ("float32", run_micro), ("uint8", run_litert)]
)
@pytest.mark.parametrize("code", ["MEAN", "SUM"])
@few
@given(rngs, shapes, st.booleans(), st.booleans())
def test_mean_and_sum(code, dtype, runtime, rng, shape, keep_dims, rescales):
    model = TfliteModel()
    x = model.input(shape, *quantization(rng, dtype))
    y = model.tensor(*quantization(rng, dtype)) if rescales else model.like(x)
    model.op(code, [x, model.constant(some_axes(rng, len(shape)))], y, keep_dims=keep_dims)
    assert_matches(model, runtime)


@pytest.mark.parametrize("scale", [3.9e-9, 1e-4, 1e5])
def test_mean_to_an_extreme_scale(scale):
    model = TfliteModel()
    model.op("MEAN", [model.input((99, 16), scale=0.05), model.constant([1])], model.tensor(scale=scale))
    assert_matches(model)


@pytest.mark.parametrize(
    ("code", "dtype", "runtime"),
    [
        *((code, dtype, run_micro) for code in ("REDUCE_MAX", "REDUCE_MIN") for dtype in ("int8", "float32")),
        ("REDUCE_MAX", "int16", run_litert),
        ("REDUCE_ANY", "bool", run_litert),
        ("REDUCE_ALL", "bool", run_litert),
    ],
)
@few
@given(rngs, shapes, st.booleans())
def test_extreme(code, dtype, runtime, rng, shape, keep_dims):
    model = TfliteModel()
    x = model.input(shape, *quantization(rng, dtype))
    model.op(code, [x, model.constant(some_axes(rng, len(shape)))], model.like(x), keep_dims=keep_dims)
    assert_matches(model, runtime)


@pytest.mark.parametrize(("index", "number", "runtime"), [("int32", 2, run_micro), ("int64", 4, run_litert)])
@pytest.mark.parametrize("code", ["ARG_MAX", "ARG_MIN"])
@few
@given(rngs, shapes, st.sampled_from(["int8", "float32"]))
def test_position_of_extreme(code, index, number, runtime, rng, shape, dtype):
    model = TfliteModel()
    x, axis = model.input((*shape[:3], 200), *quantization(rng, dtype)), rng.integers(-1, len(shape[:3]) + 1)
    model.op(code, [x, model.constant([axis])], model.tensor(index), output_type=number)
    assert_matches(model, runtime)


@pytest.mark.parametrize(
    ("code", "result", "options"),
    [
        ("SOFTMAX", ("int16", 2**-15, 0), {"beta": 1.0}),
        ("SOFTMAX", ("int16", 2**-15, 0), {"beta": 0.3}),
        ("LOG_SOFTMAX", ("int8", 1 / 16, 127), {}),
        ("L2_NORMALIZATION", ("int8", 1 / 128, 0), {}),
    ],
)
@few
@given(rngs, st.sampled_from([1, 2, 3, 10, 300]), st.sampled_from([0.1, 2, 8, 60]))
def test_normalisation(code, result, options, rng, classes, reach):
    model = TfliteModel()
    x = model.input((2, 50, classes), *quantization(rng, result[0], reach))
    model.op(code, [x], model.tensor(*result), **options)
    assert_matches(model)


@pytest.mark.parametrize(
    ("code", "options", "runtime"),
    [
        ("SOFTMAX", {"beta": 1.0}, run_micro),
        ("SOFTMAX", {"beta": 0.3}, run_micro),
        ("LOG_SOFTMAX", {}, run_micro),
        ("L2_NORMALIZATION", {"fused_activation_function": 0}, run_micro),
        # LiteRT's reference kernel leaves out the last neighbour, unlike TensorFlow and its own usual kernel.
        ("LOCAL_RESPONSE_NORMALIZATION", {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}, run_optimized_litert),
        ("LOCAL_RESPONSE_NORMALIZATION", {"radius": 9, "bias": 1.0, "alpha": 1.0, "beta": 0.5}, run_optimized_litert),
    ],
)
def test_normalisation_in_float(code, options, runtime):
    model = TfliteModel()
    model.op(code, [model.input((1, 2, 3, 7), "float32")], model.tensor("float32"), **options)
    assert_matches(model, runtime, atol=1e-6)
