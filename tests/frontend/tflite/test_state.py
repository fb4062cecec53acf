import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aotc.errors import InputError
from aotc.ops.reference import Reference
from tests.support.tflite_models import assert_matches, random_array, rngs
from tests.support.tflite_stateful import lstm, running_window, svdf

sizes = st.integers(1, 6)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@settings(max_examples=40)
@given(rngs, st.integers(1, 2), sizes, sizes, sizes, st.integers(-15, -9), st.sampled_from([0, 0.3, 10]), st.booleans())
def test_lstm(dtype, rng, batch, steps, depth, units, cell_power, clip, time_major):
    shape = (steps, batch, depth) if time_major else (batch, steps, depth)
    assert_matches(lstm(rng, shape, units, dtype, cell_power, cell_clip=clip, time_major=time_major), steps=3)


@pytest.mark.parametrize(("index", "variant"), [(9, "peepholes"), (16, "projection"), (21, "layer normalization")])
def test_lstm_variants_are_refused(index, variant):
    model = lstm(np.random.default_rng(0), (1, 2, 3), 4)
    model.subgraph.operators[0].inputs[index] = 1
    with pytest.raises(InputError, match=f"{variant}.*Unroll"):
        model.graph()


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@given(rngs, st.integers(1, 2), st.integers(1, 20), sizes, st.integers(1, 3), sizes)
def test_svdf(dtype, rng, batch, depth, units, rank, memory):
    assert_matches(svdf(rng, (batch, depth), units, rank, memory, dtype), steps=memory + 2)


@pytest.mark.parametrize("initial", [None, np.int8([[1, 2], [3, 4], [5, 6]])])
def test_resource_variables_carry_over_until_reset(initial):
    rng = np.random.default_rng(0)
    steps = [[random_array(rng, (1, 2), "int8")] for _ in range(5)]
    reference = Reference(assert_matches(running_window(initial), steps=steps))
    first = reference.run(steps[0])
    assert not np.array_equal(reference.run(steps[0]), first)
    reference.reset()
    np.testing.assert_array_equal(reference.run(steps[0]), first)
