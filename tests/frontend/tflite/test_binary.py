"""Broadcasting operators."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aotc.ops.plain import Relation
from tests.support.quantization import broadcast_source, every_value, quantization, shapes
from tests.support.tflite_models import (
    TfliteModel,
    activations,
    assert_matches,
    random_array,
    rngs,
    run_litert,
    run_micro,
)

few = settings(max_examples=15)


def broadcasting(code, rng, shape, operands, result, **options):
    model = TfliteModel()
    sources = [broadcast_source(rng, shape) for _ in operands]
    inputs = [model.input(source, *operand) for source, operand in zip(sources, operands, strict=True)]
    model.op(code, inputs, model.tensor(*result, shape=np.broadcast_shapes(*sources)), **options)
    return model


@pytest.mark.parametrize(
    ("dtype", "runtime"),
    [("int8", run_micro), ("int16", run_micro), ("uint8", run_litert), ("float32", run_micro), ("int32", run_litert)],
)
@pytest.mark.parametrize("code", ["ADD", "SUB", "MUL"])
@few
@given(rngs, shapes, activations)
def test_arithmetic(code, dtype, runtime, rng, shape, activation):
    a, b, y = (quantization(rng, dtype) for _ in "aby")
    model = broadcasting(code, rng, shape, [a, b], y, fused_activation_function=activation)
    assert_matches(model, runtime)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("code", ["ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU"])
@settings(max_examples=5)
@given(rngs)
def test_scales_are_combined_in_the_runtime_s_precision(code, dtype, rng):
    model, slopes = TfliteModel(), "int8" if code == "PRELU" else dtype
    inputs = [model.input((256, 256), *quantization(rng, each, 2)) for each in (dtype, slopes)]
    model.op(code, inputs, model.tensor(*quantization(rng, dtype), shape=(256, 256)))
    assert_matches(model, steps=1)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("code", ["SQUARED_DIFFERENCE", "PRELU"])
@few
@given(rngs, shapes)
def test_without_activation(code, dtype, rng, shape):
    assert_matches(
        broadcasting(code, rng, shape[:4], [quantization(rng, dtype) for _ in "ab"], quantization(rng, dtype))
    )


@few
@given(rngs, activations)
def test_div(rng, activation):
    # For the smallest quotients, TFLite Micro shifts by 32 bits or more and gives rubbish.
    model, a, b, values = TfliteModel(), quantization(rng), quantization(rng), every_value("int8")
    dividends, divisors = values[abs(values.astype(int) - a[2]) > 16, None], values[values != b[2]]
    inputs = [model.input(dividends.shape, *a), model.input(divisors.shape, *b)]
    y = model.tensor("int8", a[1] / b[1] / rng.uniform(4, 60), 5, shape=(len(dividends), 255))
    model.op("DIV", inputs, y, fused_activation_function=activation)
    assert_matches(model, steps=[[dividends, divisors]])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("code", ["DIV", "FLOOR_DIV", "FLOOR_MOD"])
def test_plain_division(code, dtype):
    model, values = TfliteModel(), np.array([-17, -6, -1, 1, 3, 6, 22], dtype)
    model.op(code, [model.input((7, 1), dtype), model.input((7,), dtype)], model.tensor(dtype))
    assert_matches(model, run_litert, steps=[[values[:, None], values]])


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "float32"])
@few
@given(rngs, shapes, st.sampled_from(["MAXIMUM", "MINIMUM"]))
def test_extremum(dtype, rng, shape, code):
    assert_matches(broadcasting(code, rng, shape, [quantization(rng, dtype) for _ in "ab"], quantization(rng, dtype)))


@pytest.mark.parametrize("dtype", ["int8", "int32", "float32"])
@pytest.mark.parametrize("relation", Relation)
@settings(max_examples=6)
@given(rngs, shapes, st.sampled_from([0.01, 8]))
def test_comparison(relation, dtype, rng, shape, reach):
    operands = [quantization(rng, dtype, reach) for _ in "ab"]
    assert_matches(broadcasting(relation.name, rng, (*shape[:3], 40), operands, ("bool",)))


@few
@given(rngs, shapes, st.sampled_from(["LOGICAL_AND", "LOGICAL_OR"]))
def test_logic(rng, shape, code):
    assert_matches(broadcasting(code, rng, shape[:4], [("bool",)] * 2, ("bool",)))


@few
@given(rngs, shapes, st.sampled_from(["int8", "int16", "float32"]))
def test_broadcasting_select(rng, shape, dtype):
    choice = quantization(rng, dtype)
    assert_matches(broadcasting("SELECT_V2", rng, shape, [("bool",), choice, choice], choice))


@pytest.mark.parametrize("condition", [(3, 3), (3,)])
def test_select(condition):
    model = TfliteModel()
    inputs = [model.input(condition, "bool"), model.input((3, 3), "int32"), model.input((3, 3), "int32")]
    model.op("SELECT", inputs, model.tensor("int32"))
    assert_matches(model, run_litert, steps=4)


@few
@given(rngs, shapes, st.integers(2, 6), st.sampled_from(["int8", "float32"]))
def test_add_n(rng, shape, terms, dtype):
    model, term = TfliteModel(), quantization(rng, dtype)
    inputs = [model.input(shape, *term) for _ in range(terms)]
    model.op("ADD_N", inputs, model.tensor(*quantization(rng, dtype, 30), shape=shape))
    assert_matches(model)


def test_scalar_constant_first():
    model, rng = TfliteModel(), np.random.default_rng(0)
    one = model.constant(random_array(rng, (), "int8"), 1 / 255, -128)
    model.op("SUB", [one, model.input((2, 99), *quantization(rng))], model.tensor(*quantization(rng)))
    assert_matches(model)
