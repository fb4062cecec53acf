import numpy as np
import pytest

from aotc.ir import DType, Quant, Tensor, TensorType
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.contract import NotApplicableError
from aotc.ops.binary import Sub
from aotc.ops.fixed_point import Rounding
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.reduction import Mean
from aotc.targets.armv7em import add, pool, staged_add, totals
from tests.support.graphs import Network, add_layer, layers, pool_layer, random_values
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
    kernels = check_kernels(kernels_of(add), TARGET, layers(1, 24, (add_layer,)), cases_per_kernel=12)
    assert {kernel.micro.clamp is None for kernel in kernels} == {False, True}


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
def test_staged_add_equals_the_reference(dtype):
    kernels = check_kernels(
        kernels_of(staged_add), TARGET, layers(2, 40, (addition,), dtype=dtype), cases_per_kernel=20
    )
    assert {each.micro.coarse.scale == each.micro.fine.scale for each in kernels} == {False, True}
    assert {each.micro.binary.row_length % 2 for each in kernels} == {0, 1}


def test_an_operand_may_be_constant_or_repeat():
    rng, graphs = np.random.default_rng(6), []
    for index, dtype in enumerate([DType.INT8] * 16 + [DType.INT16] * 8):
        net = Network(rng)
        x = net.input((1, 3, 9, net.pick(5, 8, 19)), dtype)
        other = net.input(x.shape[-1:], dtype)
        if index % 4 == 3:
            net.builder.inputs.pop()
            other = Tensor.constant("addend", random_values(rng, other.type), other.type.quant, dtype)
        operands = (x, other) if index % 3 else (other, x)
        difference = Sub(scale=2 * max(x.type.scale, other.type.scale) * 1.037, zero_point=5)
        graphs.append(net.finish(net.builder.add(difference, *operands) if index < 4 else net.add(*operands)))
    for module in (add, staged_add):
        kernels = check_kernels(kernels_of(module), TARGET, graphs, cases_per_kernel=24)
        assert {each.binary.repeats for each in kernels} >= {(True, False), (False, True)}
        assert {len(each.operands) for each in kernels} == {2, 3}


def test_totals_equal_the_reference():
    rng, graphs = np.random.default_rng(7), []
    for shape in [(2, 256, 5), (3, 7, 1400), (9, 1, 3), (2, 4, 8), (5, 13, 7), (1, 9, 2)] * 3:
        net = Network(rng)
        graphs.append(net.finish(net.pool(net.input((1, *shape)), is_global=True)))
    net = Network(rng)
    x = net.input((1, 6, 5, 9))
    graphs.append(net.finish(net.builder.add(Mean(axes=(1, 2), scale=x.type.scale / 3, zero_point=-9), x)))
    net = Network(rng)
    graphs.append(net.finish(net.builder.add(Mean(axes=(1,), scale=0.02), net.input((1, 6, 5, 3)))))
    kernels = check_kernels(kernels_of(totals), TARGET, graphs, cases_per_kernel=len(graphs))
    assert len(kernels) == len(graphs)
    assert len({(each.totals.is_maximum, each.totals.stairs.clamps_to_type) for each in kernels}) == 4


SAME = ((1, 1), (1, 1))


def test_averages_with_padding_and_any_rounding():
    rng, even = np.random.default_rng(0), {"rounding": Rounding.EVEN}
    ops = [
        AveragePool(size=size, strides=(1, 2), padding=padding, **rounding)
        for size, padding in [((2, 2), ()), ((3, 3), SAME), ((2, 2), ((0, 1), (0, 1))), ((5, 1), ((2, 2), (0, 0)))]
        for rounding in ({}, {"ties_up": True}, even, even | {"scale": 0.0123, "zero_point": -7})
    ]
    ops.append(AveragePool(size=(3, 3), padding=SAME, counted_padding=SAME, **even))
    graphs = [pooled(rng, op, 4 + index) for index, op in enumerate(ops)]
    assert len(check_kernels(kernels_of(pool), TARGET, graphs, cases_per_kernel=len(graphs))) == len(graphs)


def test_pools_equal_the_reference():
    rng = np.random.default_rng(3)
    sizes = (1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (8, 8)
    graphs = [pooled(rng, AveragePool(size=size, strides=(1, 2)), 4 + index) for index, size in enumerate(sizes)]
    graphs += layers(4, 12, (pool_layer,), dtype=DType.INT16) + layers(5, 90, (pool_layer,))
    kernels = check_kernels(kernels_of(pool), TARGET, graphs, cases_per_kernel=30)
    assert {kernel.micro.shape.dtype for kernel in kernels} == {DType.INT8, DType.INT16}
    assert {kernel.micro.shape.pixel_bytes % 4 for kernel in kernels if not kernel.micro.shape.division} == {
        0,
        1,
        2,
        3,
    }
    assert {kernel.micro.geometry.is_padded for kernel in kernels} == {False, True}


@pytest.mark.parametrize(
    ("op", "channels"),
    [
        (MaxPool(size=(2, 2)), 3),
        (MaxPool(size=(9, 8)), 4),
        (
            AveragePool(
                size=(3, 3), strides=(1, 1), padding=SAME, counted_padding=((1, 0), (1, 0)), rounding=Rounding.EVEN
            ),
            4,
        ),
    ],
)
def test_other_pools_are_refused(op, channels):
    with pytest.raises(NotApplicableError):
        kernels_of(pool)[0](job_of(pooled(np.random.default_rng(0), op, channels)))
