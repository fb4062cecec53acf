"""What the differential tests seldom draw."""

import numpy as np
import pytest

import aotc
import aotc.builder as b
from tests.support.running import assert_compiles_exactly


def plus(x, y):
    return b.arithmetic(x, y, operation="add")


def swapping():
    """Each old value is read after its place has a new one, and results are inputs as they are."""
    xs, first = b.input("xs", (1, 9, 4), "int32"), b.input("first", (1, 4), "int32")
    return b.loop(lambda x, old, new: (x, old, new, plus(plus(x, new), old)), [xs], [first, np.int32([[1, 2, 3, 4]])])


def nested():
    xs, gain = b.input("xs", (2, 4, 3, 5), "int32"), b.input("gain", (2, 5), "int32")

    def row(x, total):
        return b.loop(lambda item, so_far: (plus(plus(item, gain), so_far),) * 2, [x], [total], reverse=True)

    return b.loop(row, [xs], [np.zeros((2, 5), np.int32)])


def odd_rows():
    """A word of a row of six bytes is not aligned."""

    def step(x, most):
        return (
            b.maximum(
                b.transpose(b.reshape(b.slice(x, starts=(0, 0), shape=(1, 4)), shape=(1, 1, 4)), permutation=(1, 0, 2)),
                most,
            ),
        ) * 2

    return b.loop(step, [b.input("xs", (1, 7, 6), "int8")], [np.full((1, 1, 4), -128, np.int8)])


@pytest.mark.parametrize("results", [swapping, nested, odd_rows])
def test_the_c_equals_the_reference(results):
    assert_compiles_exactly(b.model(results()))


@pytest.fixture(scope="module")
def recurrent():
    rng = np.random.default_rng(0)
    own, recurrent = rng.normal(0, 0.3, (24, 2)), rng.normal(0, 0.3, (24, 8))

    def step(x, hidden):
        return b.gru_cell(b.dense(x, own), b.dense(hidden, recurrent), hidden)

    return b.model(b.loop(step, [b.input("xs", (1, 300, 2), "float32")], [np.zeros((1, 8))]))


def test_a_streamed_input_goes_through_a_loop_in_bands(recurrent):
    built = assert_compiles_exactly(recurrent, "cortex-m4", {"stream_input": True}, runs=1)
    assert built.signature.memory.arena < built.graph.inputs[0].type.nbytes / 2


def test_profile_and_explain_see_into_the_body(recurrent):
    layers = aotc.profile(recurrent, target="cortex-m4").layers
    assert (sum(x.macs for x in layers), sum(x.weight_bytes for x in layers)) == (300 * 24 * 10, 4 * (24 * 10 + 8))
    (cell,) = aotc.explain(recurrent, "gru_cell", target="cortex-m4").computations
    assert "port" in cell.buffers[-2] and "_layer1_1" in cell.c[0]
