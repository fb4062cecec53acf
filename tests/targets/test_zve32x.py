import pytest

from aotc.targets.zve32x import depthwise, matrix
from tests.support import graphs
from tests.support.kernel_tester import check_kernels

TARGET = "rv32imc-zve32x"


@pytest.mark.parametrize("vlen", [128, 512])
def test_matrix_kernels_equal_the_reference(vlen):
    cases = graphs.layers(vlen, 40, [graphs.conv_layer, graphs.conv_layer, graphs.dense_layer], residual=False)
    check_kernels(matrix.KERNELS, TARGET, cases, 12, vlen=vlen)


@pytest.mark.parametrize("vlen", [128, 256])
def test_depthwise_kernels_equal_the_reference(vlen):
    check_kernels(depthwise.KERNELS, TARGET, graphs.layers(vlen, 40, [graphs.depthwise_layer]), 16, vlen=vlen)
