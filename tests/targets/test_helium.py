"""The Helium kernels, in QEMU."""

from aotc.targets.helium import depthwise, matrix
from tests.support.graphs import conv_layer, dense_layer, depthwise_layer, layers
from tests.support.kernel_tester import check_kernels

TARGET = "cortex-m55"


def test_matrix():
    check_kernels(matrix.KERNELS, TARGET, layers(1, 80, (conv_layer, conv_layer, dense_layer), residual=False), 25)


def test_depthwise():
    check_kernels(depthwise.KERNELS, TARGET, layers(2, 200, (depthwise_layer,)), 12)
