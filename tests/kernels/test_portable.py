import pytest

from aotc.ir import DType
from aotc.kernels.catalogue import kernels_in
from aotc.kernels.depthwise.portable import FloatDepthwise
from aotc.kernels.elementwise.portable import add
from aotc.kernels.gemm.portable import FloatMatrix
from aotc.kernels.pool import portable as pool
from aotc.kernels.portable import softmax
from tests.support import graphs
from tests.support.kernel_tester import check_kernels

FLOAT_KERNELS = FloatMatrix, FloatDepthwise
LINEAR_KERNELS = [
    each
    for each in (*kernels_in("aotc.kernels.gemm"), *kernels_in("aotc.kernels.depthwise"))
    if each not in FLOAT_KERNELS
]
LINEAR_LAYERS = (graphs.conv_layer, graphs.depthwise_layer, graphs.dense_layer)


@pytest.mark.parametrize(("target", "cases"), [("host", 40), ("cortex-m0plus", 8), ("rv32imc", 8)])
def test_int8_kernels_equal_the_reference(target, cases):
    kernels = [*LINEAR_KERNELS, *add.KERNELS, *pool.KERNELS, *softmax.KERNELS]
    check_kernels(kernels, target, graphs.layers(seed=cases, count=7 * cases), cases)


@pytest.mark.parametrize(
    "choices",
    [{"dtype": DType.INT16, "residual": False}, {"weight_dtype": DType.INT4}, {"weight_zero_point": -77}],
    ids=["int16 input", "int4 weights", "weights with a zero point"],
)
def test_linear_kernels_take_other_types(choices):
    check_kernels(LINEAR_KERNELS, "host", graphs.layers(2, 36, LINEAR_LAYERS, **choices))


@pytest.mark.parametrize(("target", "cases"), [("host", 50), ("cortex-m4", 8), ("rv32imc", 4)])
def test_float_kernels_keep_to_the_error_bound(target, cases):
    check_kernels(FLOAT_KERNELS, target, graphs.layers(cases, 3 * cases, LINEAR_LAYERS, dtype=DType.FLOAT32), cases)


def test_pools_take_int16():
    check_kernels(pool.KERNELS, "host", graphs.layers(3, 24, [graphs.pool_layer], dtype=DType.INT16))
