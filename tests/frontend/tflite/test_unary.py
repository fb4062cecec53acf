"""Functions of one element, on every value of their type."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.quantization import every_value, quantization
from tests.support.tflite_models import TfliteModel, assert_matches, random_array, rngs, run_litert, run_micro

few = settings(max_examples=12)


def check(code, source, result, runtime=run_micro, values=None, atol=0, **options):
    values = every_value(source[0]) if values is None else values
    model = TfliteModel()
    model.op(code, [model.input(values.shape, *source)], model.tensor(*result, shape=values.shape), **options)
    assert_matches(model, runtime, steps=[[values]], atol=atol)


@pytest.mark.parametrize(
    ("code", "result", "runtime"),
    [
        ("LOGISTIC", ("int8", 2**-8, -128), run_micro),
        ("TANH", ("int8", 2**-7, 0), run_micro),
        ("LOGISTIC", ("int16", 2**-15, 0), run_micro),
        ("TANH", ("int16", 2**-15, 0), run_micro),
        ("LOGISTIC", ("uint8", 2**-8, 0), run_litert),
        ("TANH", ("uint8", 2**-7, 128), run_litert),
    ],
)
@few
@given(rngs, st.sampled_from([0.1, 2, 8, 100]))
def test_sigmoidal(code, result, runtime, rng, reach):
    check(code, quantization(rng, result[0], reach), result, runtime)


@pytest.mark.parametrize("code", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-13, 2**-12, 2**-12 * 1.0005, 2**-11, 2**-10])
def test_sigmoidal_with_a_power_of_two_scale(code, scale):
    check(code, ("int16", scale, 0), ("int16", 2**-15, 0))


@pytest.mark.parametrize(
    ("code", "dtype", "runtime"),
    [
        *((code, "int8", run_micro) for code in ["ABS", "ELU", "HARD_SWISH", "RELU"]),
        *((code, "int16", run_micro) for code in ["ABS", "RELU"]),
        *((code, "int8", run_litert) for code in ["EXP", "GELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"]),
        *((code, "int16", run_litert) for code in ["EXP", "GELU", "RELU6"]),
        *((code, "uint8", run_litert) for code in ["HARD_SWISH", "RELU", "RELU6"]),
    ],
)
@few
@given(rngs, st.sampled_from([0.5, 8]))
def test_rescaling_activation(code, dtype, runtime, rng, reach):
    check(code, quantization(rng, dtype, reach), quantization(rng, dtype, reach), runtime)


@pytest.mark.parametrize(
    ("code", "dtype", "runtime"),
    [
        ("RSQRT", "int8", run_micro),
        ("RSQRT", "int16", run_litert),
        ("SQRT", "int8", run_litert),
        ("SQRT", "int16", run_litert),
        ("LOG", "int8", run_litert),
        ("LOG", "int16", run_litert),
    ],
)
@few
@given(rngs)
def test_function_of_positive_numbers(code, dtype, runtime, rng):
    source, values = quantization(rng, dtype), every_value(dtype)
    least = source[2] + (1 if dtype == "int8" else 256)
    check(code, source, quantization(rng, dtype, 3), runtime, np.maximum(values, min(least, values[-1])))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@few
@given(rngs, st.sampled_from([0.01, 0.3, 1.7, -0.5]))
def test_leaky_relu(dtype, rng, alpha):
    check("LEAKY_RELU", quantization(rng, dtype), quantization(rng, dtype), alpha=alpha)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("code", ["RELU", "RELU6"])
@few
@given(rngs)
def test_relu_that_keeps_its_scale(code, dtype, rng):
    check(code, *[quantization(rng, dtype)] * 2)


@few
@given(rngs)
def test_approximate_gelu(rng):
    check("GELU", quantization(rng), quantization(rng), run_litert, approximate=True)


@pytest.mark.parametrize(
    ("source", "result"),
    [(a, b) for a in ("int8", "int16") for b in ("int8", "int16")] + [("int8", "uint8"), ("uint8", "int8")],
)
@few
@given(rngs)
def test_requantize(source, result, rng):
    check("QUANTIZE", quantization(rng, source), quantization(rng, result))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@few
@given(rngs)
def test_quantize_on_both_sides_of_every_tie(dtype, rng):
    result = quantization(rng, dtype)
    ties = ((np.arange(-300, 300) + 0.5) * result[1]).astype(np.float32)
    values = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf), ties * 1000])
    check("QUANTIZE", ("float32",), result, values=values)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@few
@given(rngs)
def test_dequantize(dtype, rng):
    check("DEQUANTIZE", quantization(rng, dtype), ("float32",))


@pytest.mark.parametrize("source", ["bool", "int8", "int16", "int32", "float32"])
@pytest.mark.parametrize("result", ["int8", "int16", "int32", "float32"])
def test_cast(source, result):
    values = random_array(np.random.default_rng(0), (99,), source)
    check("CAST", (source,), (result,), values=values * 30 if source == "float32" else values)


@pytest.mark.parametrize(
    ("codes", "runtime", "atol"),
    [
        ("ABS CEIL FLOOR HARD_SWISH NEG RELU RELU6 ROUND SQUARE", run_micro, 0),
        ("COS ELU EXP LOGISTIC SIN TANH", run_micro, 1e-6),
        ("RELU_N1_TO_1 SIGN", run_litert, 0),
        ("GELU", run_litert, 1e-6),
    ],
)
def test_float(codes, runtime, atol):
    values = np.linspace(-8, 2 if atol else 8, 641, dtype=np.float32)
    for code in codes.split():
        check(code, ("float32",), ("float32",), runtime, values, atol)


@pytest.mark.parametrize(("code", "atol"), [("SQRT", 0), ("RSQRT", 0), ("LOG", 1e-6)])
def test_float_of_positive_numbers(code, atol):
    check(code, ("float32",), ("float32",), values=np.linspace(0.01, 9, 99, dtype=np.float32), atol=atol)


def test_logical_not():
    check("LOGICAL_NOT", ("bool",), ("bool",), values=np.array([True, False]))
