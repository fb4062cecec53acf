import pytest

from aotc.ir import DType
from aotc.kernels.catalogue import kernels_of
from aotc.ops.binary import Add, Sub
from aotc.targets.rv32im import add, dense, depthwise, triples
from tests.support import graphs
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions
from tests.support.kernel_tester import check_kernels

TARGET = "rv32imc"
DENSE, DEPTHWISE = kernels_of(dense), kernels_of(depthwise)
BYTE_GEMM = kernels_of(triples) + DENSE[:2]


def test_matrix_kernels_equal_the_reference():
    cases = graphs.layers(1, 60, [graphs.conv_layer, graphs.conv_layer, graphs.dense_layer], residual=False)
    check_kernels(BYTE_GEMM, TARGET, cases, 24)


def test_depthwise_kernel_equals_the_reference():
    check_kernels(DEPTHWISE, TARGET, graphs.layers(2, 60, [graphs.depthwise_layer]), 40)


def test_adds_equal_the_reference():
    cases = graphs.layers(1, 60, [binary_layer], kinds=(Add, Sub))
    assert repetitions(check_kernels(kernels_of(add), TARGET, cases, 40)) == EVERY_REPETITION


@pytest.mark.parametrize(
    ("choices", "factories"),
    [
        ({"dtype": DType.INT16}, DENSE + DEPTHWISE),
        ({"dtype": DType.INT16, "weight_dtype": DType.INT4}, DENSE[:3] + DEPTHWISE),
        ({"dtype": DType.INT16, "weight_zero_point": -50}, DENSE[:3] + DEPTHWISE),
        ({"result": DType.INT16}, BYTE_GEMM),
        ({"dtype": DType.INT16, "result": DType.INT8}, DENSE),
        ({"weight_dtype": DType.INT4}, BYTE_GEMM + DEPTHWISE),
        ({"weight_zero_point": 127}, BYTE_GEMM + DEPTHWISE),
        ({"weight_zero_point": -128, "per_channel": False}, BYTE_GEMM + DEPTHWISE),
    ],
    ids=["16x8", "16x4", "16x8 offset", "to int16", "to int8", "int4", "weights below zero", "weights above zero"],
)
def test_other_types(choices, factories):
    kinds = graphs.conv_layer, graphs.depthwise_layer, graphs.dense_layer
    check_kernels(factories, TARGET, graphs.layers(3, 45, kinds, residual=False, **choices), 7)
