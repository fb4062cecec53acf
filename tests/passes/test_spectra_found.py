"""The passes that make a spectrum inside a model cheap."""

import numpy as np
import pytest

from aotc.compiler.pipeline import PASSES, run_passes
from aotc.ir import DType, GraphBuilder, TensorType
from aotc.ops.reference import evaluate
from aotc.options import Options
from tests.support import spectra
from tests.support.graphs import random_inputs


def simplified(*steps):
    """The names of the operators that are left."""
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    x = builder.input("x", TensorType((1, 3, 50), DType.FLOAT32))
    for step in (spectra.padded_transform, *steps):
        x = step(builder, x)
    graph = builder.finish({"y": x})
    result, inputs = run_passes(graph, PASSES, Options()), random_inputs(rng, graph)
    np.testing.assert_allclose(evaluate(result, inputs)[0], evaluate(graph, inputs)[0], rtol=1e-6)
    return [node.op.name for node in result.nodes]


@pytest.mark.parametrize("power", spectra.POWERS)
def test_every_spelling_of_the_power_is_one_layer(power):
    assert simplified(power) == ["rfft", "energy"]


@pytest.mark.parametrize("starts", [(0, 0), (1, 1), (0, 2)])
def test_other_sums_of_squares_stay(starts):
    assert "energy" not in simplified(lambda builder, x: spectra.squares_of_slices(builder, x, starts, bins=32))


@pytest.mark.parametrize("from_the_left", [False, True])
@pytest.mark.parametrize(("widest", "is_found"), [(4, True), (33, False)])
def test_narrow_bands_are_a_filter_bank(widest, is_found, from_the_left):
    weights = np.float32(spectra.band_weights(np.random.default_rng(0), 8, 33, widest, 1, 99))
    names = simplified(spectra.squares_of_slices, lambda builder, x: spectra.mel(builder, x, weights, from_the_left))
    assert (names == ["rfft", "energy", "filter_bank"]) == is_found
