from aotc.kernels.catalogue import kernels_of
from aotc.ops.binary import Add, Sub
from aotc.targets.rv32im import add, dense, depthwise, triples
from tests.support import graphs
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions
from tests.support.kernel_tester import check_kernels

TARGET = "rv32imc"


def test_matrix_kernels_equal_the_reference():
    cases = graphs.layers(1, 60, [graphs.conv_layer, graphs.conv_layer, graphs.dense_layer], residual=False)
    check_kernels([*kernels_of(triples), *kernels_of(dense)], TARGET, cases, 24)


def test_depthwise_kernel_equals_the_reference():
    check_kernels(kernels_of(depthwise), TARGET, graphs.layers(2, 60, [graphs.depthwise_layer]), 40)


def test_adds_equal_the_reference():
    cases = graphs.layers(1, 60, [binary_layer], kinds=(Add, Sub))
    assert repetitions(check_kernels(kernels_of(add), TARGET, cases, 40)) == EVERY_REPETITION
