import numpy as np
import pytest

from aotc.kernels.elementwise.addition import lone_addition
from tests.support import graphs
from tests.support.kernel_tester import job_of
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly


def test_every_plane_gives_the_reference_s_result_for_every_pair():
    a, b = np.meshgrid(np.arange(-128, 128), np.arange(-128, 128), indexing="ij")
    additions = [lone_addition(job_of(graph)) for graph in graphs.layers(0, 20, [graphs.add_layer])]
    assert sum(each.narrow_plane is not None for each in additions) > 15
    for addition in additions:
        for plane in filter(None, (addition.narrow_plane, addition.wide_plane)):
            total = a * plane.of_a + b * plane.of_b + plane.addend
            np.testing.assert_array_equal(np.clip(total >> plane.shift, addition.low, addition.high), addition.table)
        if plane := addition.narrow_plane:
            assert 128 * (plane.of_a + plane.of_b) + abs(plane.addend) < 2**31


@pytest.mark.parametrize(
    ("scales", "planes"),
    [
        ((0.0355, 0.171, 0.1551), (True, True)),
        ((0.1269, 0.1586, 0.0818), (False, True)),
        ((0.0585, 0.1041, 0.0954), (False, False)),
    ],
    ids=["narrow", "only wide", "ties"],
)
def test_an_addition_is_exact_whichever_plane_it_has(scales, planes):
    graph = graph_of(f"""
        input %a: int8[16,256] {{scale={scales[0]}f, zero_point=3}}
        input %b: int8[16,256] {{scale={scales[1]}f, zero_point=-20}}
        %y = add(%a, %b, scale={scales[2]}f, zero_point=5)
        output %y""")
    addition = lone_addition(job_of(graph))
    assert (addition.narrow_plane is not None, addition.wide_plane is not None) == planes
    assert_compiles_exactly(graph, "cortex-m4")
