"""Every way from a resize's totals to its results, in Helium's tile and in portable C."""

import itertools
from unittest import mock

import numpy as np
import pytest

from aotc.kernels.catalogue import kernels_of
from aotc.kernels.resize.portable import BlendInPasses
from aotc.ops.resample import Snap
from aotc.targets.helium import resize as helium
from tests.support import running
from tests.support.graphs import random_values
from tests.support.kernel_tester import check_kernels
from tests.support.passes import graph_of

DOUBLED, ODD, CUBIC = "size=(6, 10)", "size=(7, 11)", "size=(4, 8), interpolation=cubic"
WAYS = [
    *(("int8", f"{size}, snap={snap}") for size in (DOUBLED, ODD) for snap in Snap),
    *(("int8", f"{size}, scale={scale}, zero_point=-7") for size in (DOUBLED, CUBIC) for scale in (0.2, 0.0837)),
    ("int8", "size=(24, 40)"),
    ("int8", f"{ODD}, snap=half_away, tflite=true"),
    ("int8", f"{CUBIC}, cubic_coefficient=-1"),
    ("int8", "size=(3, 5)"),
    ("int8", "size=(3, 7)"),
    ("int8", "size=(7, 5), snap=truncate"),
    ("int16", f"{ODD}, snap=half_away, tflite=true"),
    ("int16", f"{DOUBLED}, scale=0.03"),
    ("int16", f"{CUBIC}, scale=0.17"),
    ("int16", CUBIC),
]


def layers(channels):
    shapes = zip(WAYS, itertools.cycle(channels), itertools.cycle((3, -128, 0)))
    return [
        graph_of(f"""input %x: {dtype}[1,3,5,{depth}] {{scale=0.1, zero_point={zero_point * (dtype == "int8")}}}
            %y = resize(%x, {attributes})  output %y""")
        for (dtype, attributes), depth, zero_point in shapes
    ]


def with_flat_channels(rng, graph):
    """Their blends are whole numbers, or ties."""
    inputs = [random_values(rng, x.type) for x in graph.inputs]
    return [x >> rng.choice([0, 0, 8 * x.itemsize - 2], x.shape[-1]).astype(x.dtype) for x in inputs]


@pytest.mark.parametrize(
    ("factories", "target", "channels"),
    [([BlendInPasses], "rv32imc", (4, 20, 4, 4)), (kernels_of(helium), "cortex-m55", (8, 3, 21, 144, 6))],
    ids=["portable", "helium"],
)
def test_blends_equal_the_reference(factories, target, channels):
    with mock.patch.object(running, "random_inputs", with_flat_channels):
        kernels = check_kernels(factories, target, layers(channels), len(WAYS))
    assert len(kernels) == len(WAYS)
    blendings = [getattr(each, "micro", each).blending for each in kernels]
    for quality in "fits_halfwords", "is_wide", "is_sticky", "keeps_scale", "stays_inside":
        assert np.ptp([int(getattr(each, quality)) for each in blendings]), quality


def test_a_short_sequence_is_blended_as_one_row():
    graph = graph_of("""input %x: int8[1,9,3] {scale=0.1}
        %y = resize(%x, size=(20,), factors=(2.3,), interpolation=cubic)  output %y""")
    (choice,) = running.assert_compiles_exactly(graph, "cortex-m55", {"optimize": "speed"}).program.lowered.choices
    assert choice.best.name == "HeliumBlend 1x4 as one row"
