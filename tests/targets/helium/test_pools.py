"""The pool kernels, in QEMU."""

import numpy as np
import pytest

from aotc.kernels.catalogue import kernels_of
from aotc.kernels.contract import NotApplicableError
from aotc.kernels.requantize.averages import pool_average
from aotc.ops.fixed_point import Rounding, divide_away
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.reduction import Mean, ReduceMax, Sum
from aotc.targets.helium import pool, totals
from tests.support.graphs import Network, layers, pool_layer
from tests.support.kernel_tester import check_kernels, job_of

TARGET = "cortex-m55"


def graph_of(op, shape, seed=0):
    net = Network(np.random.default_rng(seed))
    return net.finish(net.builder.add(op, net.input(shape)))


def test_window_pools():
    even, padding = {"rounding": Rounding.EVEN}, ((1, 1), (1, 1))
    special = [
        (MaxPool(size=(6, 6), strides=(1, 2), padding=padding), (1, 7, 9, 19)),
        (MaxPool(size=(2,)), (1, 9, 32)),
        (AveragePool(size=(3,), strides=(2,)), (1, 41, 7)),
        (AveragePool(size=(2, 2), **even), (1, 6, 6, 16)),
        (AveragePool(size=(2, 2), ties_up=True), (1, 6, 6, 8)),
        (AveragePool(size=(3, 2), scale=0.002, zero_point=9, **even), (1, 6, 6, 5)),
        (AveragePool(size=(3, 3), strides=(1, 1), padding=padding, counted_padding=padding, **even), (1, 4, 5, 9)),
        (AveragePool(size=(8, 16), strides=(1, 1), **even), (1, 9, 17, 3)),
    ]
    graphs = [graph_of(op, shape, seed) for seed, (op, shape) in enumerate(special)]
    check_kernels(kernels_of(pool), TARGET, [*graphs, *layers(2, 200, [pool_layer])], 9)


@pytest.mark.parametrize(
    ("op", "reason"),
    [(AveragePool(size=(3, 3), padding=((1, 1), (1, 1))), "full size"), (AveragePool(size=(3, 43)), "16 bits")],
)
def test_other_averages_are_left_to_other_kernels(op, reason):
    with pytest.raises(NotApplicableError, match=reason):
        kernels_of(pool)[-1](job_of(graph_of(op, (1, 6, 43, 8))))


def test_global_pools_and_reductions():
    special = [
        (Mean(axes=(1, 2), scale=0.01, zero_point=-3), (1, 7, 7, 18)),
        (Mean(axes=(1, 2), keep_dims=True, rounding=Rounding.EVEN), (1, 2, 34, 131)),
        (Mean(axes=(1,)), (1, 9, 6)),
        (Sum(axes=(1, 2), scale=0.008), (1, 2, 1, 5)),
        (ReduceMax(axes=(1, 2)), (1, 3, 17, 7)),
        (AveragePool(size=(4, 4), rounding=Rounding.EVEN), (1, 4, 4, 33)),
        (AveragePool(size=(2, 3), ties_up=True), (1, 2, 3, 64)),
    ]
    graphs = [graph_of(op, shape, seed) for seed, (op, shape) in enumerate(special)]
    kernels = check_kernels(kernels_of(totals), TARGET, [*graphs, *layers(3, 40, [pool_layer])], 20)
    assert [kernel.job.node.op for kernel in kernels[: len(special)]] == [op for op, _ in special]


@pytest.mark.parametrize("count", [2, 6, 49, 125, 1024, 2046, 2047])
def test_a_reciprocal_divides_every_sum_exactly(count):
    x, sums = graph_of(MaxPool(size=(1,)), (1, 1, 1)).inputs[0].type, np.arange(-128 * count, 127 * count + 1)
    for ties_up, expected in (False, divide_away(sums, count)), (True, (sums + count // 2) // count):
        origin, stairs = pool_average(AveragePool(size=(count,), ties_up=ties_up), x, x, count, (-128, 127))
        assert np.array_equal(stairs.evaluate((sums - origin * count)[None])[0], expected)
    with pytest.raises(NotApplicableError):
        pool_average(AveragePool(size=(2048,)), x, x, 2048, (-128, 127))
