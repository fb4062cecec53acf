import pytest

from aotc.ops.binary import Add, Mul, Prelu, Sub
from aotc.ops.reduction import Mean
from aotc.targets.zve32x import depthwise, elementwise, matrix, pool, totals
from tests.support import graphs
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions, table_layers
from tests.support.kernel_tester import check_kernels

TARGET = "rv32imc-zve32x"


@pytest.mark.parametrize("vlen", [128, 512])
def test_matrix_kernels_equal_the_reference(vlen):
    cases = graphs.layers(vlen, 40, [graphs.conv_layer, graphs.conv_layer, graphs.dense_layer], residual=False)
    check_kernels(matrix.KERNELS, TARGET, cases, 12, vlen=vlen)


@pytest.mark.parametrize("vlen", [128, 256])
def test_depthwise_kernels_equal_the_reference(vlen):
    check_kernels(depthwise.KERNELS, TARGET, graphs.layers(vlen, 40, [graphs.depthwise_layer]), 16, vlen=vlen)


def mean_layer(rng):
    net = graphs.Network(rng)
    x = net.image()
    mean = Mean(axes=(1, 2), keep_dims=True, scale=x.type.scale * net.pick(1, 0.37), zero_point=net.zero_point())
    return net.finish(net.builder.add(mean, x))


@pytest.mark.parametrize("vlen", [128, 256])
def test_pools_equal_the_reference(vlen):
    cases = graphs.layers(vlen, 60, [graphs.pool_layer, graphs.pool_layer, mean_layer])
    ran = check_kernels([*pool.KERNELS, *totals.KERNELS], TARGET, cases, 14, vlen=vlen)
    assert {kernel.is_average for kernel in ran if isinstance(kernel, pool.VectorPool)} == {False, True}


@pytest.mark.parametrize("vlen", [128, 1024])
def test_elementwise_kernels_equal_the_reference(vlen):
    cases = [*table_layers(), *graphs.layers(vlen, 50, [binary_layer], kinds=(Add, Sub, Mul, Prelu, Prelu))]
    ran = check_kernels(elementwise.KERNELS, TARGET, cases, 20, vlen=vlen)
    assert repetitions(kernel for kernel in ran if not isinstance(kernel, elementwise.VectorLookUp)) == EVERY_REPETITION
