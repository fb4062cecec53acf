import numpy as np

from aotc.passes.fusion import fuse_tails
from aotc.passes.narrow import fold_narrow_images
from tests.support.graphs import Network
from tests.support.passes import assert_same_outputs


def folded(seed, shape, kernel, **choices):
    """Whether it was, having kept the outputs."""
    net = Network(np.random.default_rng(seed))
    graph = fuse_tails(net.finish(net.conv(net.input(shape), 4, kernel, **choices)))
    assert_same_outputs(graph, result := fold_narrow_images(graph))
    return len(result.nodes) > len(graph.nodes)


def test_a_window_as_wide_as_its_image_takes_a_row_as_one_pixel():
    for seed in range(20):
        assert folded(seed, (1, 9, 2 + seed % 2, 2), (3, 3), weight_zero_point=seed % 3)


def test_wide_images_groups_and_many_weights_stay():
    assert not folded(0, (1, 9, 4, 2), (3, 3))
    assert not folded(0, (1, 9, 3, 2), (3, 3), groups=2)
    assert not folded(0, (1, 9, 3, 64), (3, 3))
