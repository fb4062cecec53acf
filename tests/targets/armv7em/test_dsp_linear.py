from functools import partial

import numpy as np
import pytest

from aotc.kernels.contract import NotApplicableError
from aotc.ops.fixed_point import Rounding
from aotc.targets.armv7em import depthwise, depthwise_3x3, matrix, winograd
from aotc.targets.armv7em.products import Packing
from aotc.targets.armv7em.tails import Formula
from tests.support.graphs import Network, conv_layer, dense_layer, depthwise_layer, layers
from tests.support.kernel_tester import check_kernels, job_of

TARGET = "cortex-m4"
PLAIN_3X3 = {"kernel": (3, 3), "strides": (1, 1), "dilations": (1, 1)}
SIGNED = {"activation": "none", "rounding": Rounding.DOUBLE, "gain": 1}  # no line is exact for these


def sized(rng, shape, layer=Network.conv, **choices):
    net = Network(rng)
    return net.finish(layer(net, net.input((1, *shape)), **choices))


def test_matrix_kernels_equal_the_reference():
    graphs = layers(1, 50, (conv_layer, conv_layer, dense_layer), residual=False)
    graphs[:0] = layers(2, 4, (conv_layer, dense_layer), residual=False, weight_zero_point=-77)
    graphs[:0] = layers(3, 3, (dense_layer,), filters=10, per_channel=False, **SIGNED)
    kernels = check_kernels(matrix.KERNELS, TARGET, graphs, cases_per_kernel=40)
    shapes = [kernel.multiply for kernel in kernels]
    assert {(each.block.pixels, each.block.packing) for each in shapes} == {(n, p) for n in (1, 2) for p in Packing}
    assert {each.formula for each in shapes} == set(Formula)
    assert {each.shares_tail for each in shapes} == {kernel.is_direct for kernel in kernels} == {False, True}
    assert {each.last_filters for each in shapes} == {1, 2, 3, 4}
    assert {kernel.stairs.clamps_to_type for kernel in kernels} == {False, True}
    assert any(kernel.layer.groups > 1 for kernel in kernels)


def test_thin_layers_on_large_images_are_unrolled():
    rng = np.random.default_rng(4)
    cases = [(1, (3, 3), 24), (3, (3, 3), 21), (8, (1, 1), 16), (13, (1, 1), 30), (32, (1, 1), 24)]
    choices = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1, "rounding": Rounding.DOUBLE}
    graphs = [sized(rng, (20, 23, c), kernel=kernel, filters=filters, **choices) for c, kernel, filters in cases]
    kernels = check_kernels(matrix.KERNELS, TARGET, graphs)
    assert {kernel.block.pixels for kernel in kernels if kernel.multiply.blocks} == {1, 2}
    assert any(kernel.chunk > 1 for kernel in kernels)


def test_depthwise_kernel_equals_the_reference():
    graphs = layers(2, 40, (depthwise_layer,))
    graphs[:0] = layers(3, 2, (depthwise_layer,), channels=6, kernel=(7, 5), gain=1)
    shapes = [kernel.taps for kernel in check_kernels(depthwise.KERNELS, TARGET, graphs, cases_per_kernel=30)]
    assert {each.formula for each in shapes} == set(Formula)
    assert {each.has_tiles for each in shapes} == {each.out_step > 1 for each in shapes} == {False, True}
    assert 35 in {each.count for each in shapes}


def test_3x3_depthwise_kernel_equals_the_reference():
    rng, choices = np.random.default_rng(5), {"kernel": (3, 3), "multiplier": 1}
    wide = partial(sized, layer=Network.depthwise, dilations=(1, 1), **choices)
    graphs = [wide(rng, (3, width, 5), strides=(1, step), gain=1) for width in (14, 15, 24, 29) for step in (1, 2)]
    graphs += [wide(rng, (3, width, 12), strides=(2, step), **SIGNED) for width in (6, 21, 48) for step in (1, 2)]
    graphs += layers(6, 2, (depthwise_layer,), weight_zero_point=100, **choices)
    graphs += layers(7, 40, (depthwise_layer,), **choices)
    shapes = [kernel.slide for kernel in check_kernels(depthwise_3x3.KERNELS, TARGET, graphs, cases_per_kernel=36)]
    assert len({(each.is_fused, each.stride, bool(each.looped[0])) for each in shapes}) == 8


def test_winograd_equals_the_reference():
    rng = np.random.default_rng(8)
    graphs = [sized(rng, (3, 5, channels), filters=4, **SIGNED, **PLAIN_3X3) for channels in (36, 64, 100)]
    graphs += layers(9, 120, (conv_layer,), residual=False, groups=1, **PLAIN_3X3)
    kernels = check_kernels(winograd.KERNELS, TARGET, graphs, cases_per_kernel=14)
    assert {kernel.tail.formula for kernel in kernels} == set(Formula)
    assert {kernel.multiply.rounds > 0 for kernel in kernels} == {False, True}


@pytest.mark.parametrize("choices", [{"strides": (2, 2)}, {"dilations": (2, 2)}, {"kernel": (3, 1)}, {"groups": 2}])
def test_winograd_refuses_other_windows(choices):
    graph = sized(np.random.default_rng(0), (8, 8, 8), filters=8, gain=1, **PLAIN_3X3 | choices)
    with pytest.raises(NotApplicableError):
        winograd.DspWinograd(job_of(graph))


@pytest.mark.parametrize("build", [{"cflags": "-O0"}, {"cc": "clang", "cflags": "-Os"}], ids=["O0", "clang"])
def test_other_builds(build):
    kernels = [*matrix.KERNELS, *depthwise.KERNELS, *depthwise_3x3.KERNELS, *winograd.KERNELS]
    graphs = layers(10, 60, (conv_layer, depthwise_layer), residual=False, **PLAIN_3X3)
    check_kernels(kernels, "cortex-m33", graphs, cases_per_kernel=2, **build)
