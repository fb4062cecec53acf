import numpy as np
import pytest

from aotc.ir import DType, Quant, TensorType
from aotc.kernels.contract import NotApplicableError
from aotc.ops.pool import AveragePool, MaxPool
from aotc.targets.armv7em import add, pool, staged_add
from tests.support.graphs import Network, add_layer, layers, pool_layer
from tests.support.kernel_tester import check_kernels, job_of

TARGET = "cortex-m4"


def addition(rng, dtype):
    net = Network(rng)
    a = net.image(dtype=dtype)
    quant = Quant.per_tensor(
        a.type.scale * net.pick(1, 1, 0.5, 1e-3, 1e-11, *rng.uniform(0.2, 5, 3)), net.zero_point(dtype)
    )
    return net.finish(net.add(a, net.builder.input("b", TensorType(a.shape, dtype, quant))))


def pooled(rng, op, channels):
    net = Network(rng)
    return net.finish(net.builder.add(op, net.input((1, 9, 11, channels))))


def test_add_equals_the_reference():
    kernels = check_kernels(add.KERNELS, TARGET, layers(1, 24, (add_layer,)), cases_per_kernel=12)
    assert {kernel.entry.bounds is None for kernel in kernels} == {False, True}


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
def test_staged_add_equals_the_reference(dtype):
    kernels = check_kernels(staged_add.KERNELS, TARGET, layers(2, 40, (addition,), dtype=dtype), cases_per_kernel=20)
    assert {each.coarse.type.scale == each.fine.type.scale for each in kernels} == {False, True}
    assert {each.row_length % 2 for each in kernels} == {0, 1}


def test_pools_equal_the_reference():
    rng = np.random.default_rng(3)
    sizes = (1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (8, 8)
    graphs = [pooled(rng, AveragePool(size=size, strides=(1, 2)), 4 + index) for index, size in enumerate(sizes)]
    graphs += layers(4, 12, (pool_layer,), dtype=DType.INT16) + layers(5, 90, (pool_layer,))
    kernels = check_kernels(pool.KERNELS, TARGET, graphs, cases_per_kernel=30)
    assert {kernel.dtype for kernel in kernels} == {DType.INT8, DType.INT16}
    assert {kernel.pixel_bytes % 4 for kernel in kernels if not kernel.is_average} == {0, 1, 2, 3}
    assert {kernel.geometry.is_padded for kernel in kernels} == {False, True}


@pytest.mark.parametrize(
    ("op", "channels"),
    [(MaxPool(size=(2, 2)), 3), (MaxPool(size=(9, 8)), 4), (AveragePool(size=(3, 3), padding=((1, 1), (1, 1))), 4)],
)
def test_other_pools_are_refused(op, channels):
    with pytest.raises(NotApplicableError):
        pool.DspPool(job_of(pooled(np.random.default_rng(0), op, channels)))
