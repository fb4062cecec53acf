"""Operators that take or give positions, and running totals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.quantization import quantization, shapes
from tests.support.running import assert_compiles_exactly
from tests.support.tflite_models import TfliteModel, assert_matches, random_array, rngs, run_litert

few = settings(max_examples=20)
dtypes = st.sampled_from(["int8", "float32"])


def with_indices(model, indices, are_constant):
    """The operand, and what it adds to a run's inputs."""
    return (model.constant(indices), []) if are_constant else (model.input(indices.shape, "int32"), [indices])


@few
@given(rngs, shapes, dtypes, st.booleans())
def test_gather_nd(rng, shape, dtype, are_constant):
    model, named = TfliteModel(), shape[: rng.integers(1, len(shape) + 1)]
    x = model.input(shape, *quantization(rng, dtype))
    indices, more = with_indices(model, rng.integers(0, named, (3, len(named)), np.int32), are_constant)
    model.op("GATHER_ND", [x, indices], model.like(x))
    assert_matches(model, steps=[[random_array(rng, shape, dtype), *more]])


@few
@given(rngs, shapes, dtypes, st.booleans())
def test_dynamic_update_slice(rng, shape, dtype, are_constant):
    model, part, kind = TfliteModel(), rng.integers(1, shape, endpoint=True).tolist(), quantization(rng, dtype)
    x, update = model.input(shape, *kind), model.input(part, *kind)
    starts, more = with_indices(model, rng.integers(-1, 6, len(shape), np.int32), are_constant)
    model.op("DYNAMIC_UPDATE_SLICE", [x, update, starts], model.like(x))
    assert_matches(model, steps=[[random_array(rng, shape, dtype), random_array(rng, part, dtype), *more]])


@few
@given(rngs, shapes, st.sampled_from(["int8", "int32", "float32"]))
def test_one_hot(rng, shape, dtype):
    model, values = TfliteModel(), [np.array(value, dtype) for value in (5, -2)]
    operands = [model.input(shape, "int32"), model.constant(4), *map(model.constant, values)]
    model.op("ONE_HOT", operands, model.tensor(dtype), axis=int(rng.integers(-1, len(shape) + 1)))
    assert_matches(model, run_litert, steps=[[rng.integers(-1, 6, shape, np.int32)]])


def top_k(rng, shape, dtype, count):
    model = TfliteModel()
    x = model.input(shape, *quantization(rng, dtype))
    model.op("TOPK_V2", [x, model.constant(count)], [model.like(x), model.tensor("int32")])
    return model


@few
@given(rngs, shapes, dtypes)
def test_top_k_with_ties(rng, shape, dtype):
    model = top_k(rng, shape, dtype, int(rng.integers(shape[-1])) + 1)
    assert_matches(model, run_litert, steps=[[rng.integers(-128, -125, shape).astype(dtype)]])


def cumsum(rng, shape, dtype, axis, **options):
    model = TfliteModel()
    x = model.input(shape, *quantization(rng, dtype))
    model.op("CUMSUM", [x, model.constant(axis)], model.tensor(*quantization(rng, dtype), shape=shape), **options)
    return model


@few
@given(rngs, shapes, dtypes, st.booleans(), st.booleans())
def test_cumsum(rng, shape, dtype, exclusive, reverse):
    axis = int(rng.integers(-len(shape), len(shape)))
    assert_matches(cumsum(rng, shape, dtype, axis, exclusive=exclusive, reverse=reverse))


@pytest.mark.parametrize(("dtype", "axis", "flag"), [("int8", 1, True), ("float32", -1, False)])
def test_the_c_of_a_cumsum(dtype, axis, flag):
    model = cumsum(np.random.default_rng(0), (2, 5, 3), dtype, axis, exclusive=flag, reverse=flag)
    assert_compiles_exactly(model.graph())


def test_the_c_of_a_top_k():
    assert_compiles_exactly(top_k(np.random.default_rng(0), (2, 9), "int8", 3).graph())
