import numpy as np

from aotc.kernels.addition import lone_addition
from tests.support import graphs
from tests.support.kernel_tester import job_of


def test_every_plane_gives_the_reference_s_result_for_every_pair():
    a, b = np.meshgrid(np.arange(-128, 128), np.arange(-128, 128), indexing="ij")
    additions = [lone_addition(job_of(graph)) for graph in graphs.layers(0, 40, [graphs.add_layer])]
    for addition in additions:
        for plane in filter(None, (addition.narrow_plane, addition.wide_plane)):
            total = a * plane.of_a + b * plane.of_b + plane.addend
            np.testing.assert_array_equal(np.clip(total >> plane.shift, addition.low, addition.high), addition.table)
        if plane := addition.narrow_plane:
            assert 128 * (plane.of_a + plane.of_b) + abs(plane.addend) < 2**31
    kinds = {(bool(each.narrow_plane), bool(each.wide_plane)) for each in additions}
    assert kinds >= {(True, True), (False, True), (False, False)}
