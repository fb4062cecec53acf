import numpy as np
import pytest

from aotc.ir import DType
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.elementwise.binary import lone_binary
from aotc.kernels.requantize.rungs import Rung
from aotc.ops.binary import Add, Mul, Sub
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Dense
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.reduction import Mean
from aotc.targets.armv6m import binary, dense, depthwise, depthwise_blocks, pool, totals, triples
from tests.support import graphs
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions
from tests.support.kernel_tester import check_kernels

CORE = "cortex-m0plus"
GEMM_LAYERS = [graphs.conv_layer] * 3 + [graphs.dense_layer]
WEIGHTS = {"nibbles": {"weight_dtype": DType.INT4}, "zero point": {"weight_zero_point": -37}}


def by_product(module):
    """The kernels whose epilogue serves outputs of 16 bits."""
    return kernels_of(module)[1::2]


def with_stored_weights(kernels):
    return [each for each in kernels if each.keywords["tile"].source is depthwise.Depthwise]


def test_pixel_products_equal_the_reference():
    check_kernels(kernels_of(dense), CORE, graphs.layers(1, 160, GEMM_LAYERS), 24)


def test_triple_products_equal_the_reference():
    signed = graphs.layers(1, 6, [graphs.conv_layer], activation="none", rounding=Rounding.DOUBLE, gain=1)
    kernels = check_kernels(kernels_of(triples), CORE, signed + graphs.layers(1, 160, [graphs.conv_layer]), 24)
    assert {kernel.micro.chunks > 1 for kernel in kernels} == {False, True}
    assert {kernel.micro.epilogue.form.is_bent for kernel in kernels} == {False, True}
    assert any(kernel.micro.fills for kernel in kernels)
    assert any(kernel.micro.residual for kernel in kernels)


def test_depthwise_tiles_equal_the_reference():
    layers = graphs.layers(2, 100, [graphs.depthwise_layer], residual=None)
    check_kernels(with_stored_weights(kernels_of(depthwise)), CORE, layers, 14)


def test_depthwise_blocks_equal_the_reference():
    layers = [
        *graphs.layers(3, 20, [graphs.depthwise_layer], weight_zero_point=-37),
        *graphs.layers(2, 150, [graphs.depthwise_layer]),
    ]
    ran = [each.micro for each in check_kernels(kernels_of(depthwise_blocks)[:2], CORE, layers, 14)]
    assert len({each.weight_format for each in ran}) == 2
    assert {each.edges for each in ran} >= {(0, 0), (0, 1), (1, 1)}


@pytest.mark.parametrize("weights", WEIGHTS)
def test_other_weights(weights):
    layers = graphs.layers(4, 120, [*GEMM_LAYERS[2:], graphs.depthwise_layer], residual=False, **WEIGHTS[weights])
    by_channel = kernels_of(depthwise) if weights == "zero point" else with_stored_weights(kernels_of(depthwise))
    check_kernels([*kernels_of(dense), *kernels_of(triples), *by_channel], CORE, layers, 6)


@pytest.mark.parametrize("weights", [None, *WEIGHTS])
def test_halfword_activations(weights):
    choices = {"dtype": DType.INT16, "residual": False, **WEIGHTS.get(weights, {})}
    layers = graphs.layers(5, 60, [*GEMM_LAYERS[2:], graphs.depthwise_layer], **choices)
    check_kernels([*by_product(dense), *with_stored_weights(by_product(depthwise))], CORE, layers, 6 if weights else 14)


def test_bytes_in_and_halfwords_out():
    layers = graphs.layers(6, 60, GEMM_LAYERS, residual=False, result=DType.INT16)
    check_kernels([*by_product(dense), *by_product(triples)], CORE, layers, 10)


def onnx_layer(rng):
    """Sums of 32 bits and zero points of any value. Scales that are powers of two make ties."""
    net = graphs.Network(rng)
    net.zero_point = lambda dtype: int(rng.integers(-3000, 3000))
    x = net.input((5, net.pick(3, 8, 21)), DType.INT16)
    return net.finish(net.linear(Dense(), x, (9, x.shape[-1]), rounding=Rounding.EVEN, per_channel=False, gain=1))


def test_halfwords_round_to_even():
    kernels = check_kernels(by_product(dense)[:1], CORE, graphs.layers(7, 40, [onnx_layer]), 40)
    assert {kernel.micro.epilogue.form.rung for kernel in kernels} == {Rung.ONCE, Rung.EVEN}


def long_layer(rng):
    """The first filter's sum passes 32 bits, since its weights and the ReLU's outputs are all large and positive."""
    net = graphs.Network(rng)
    x = net.input((3, net.pick(2400, 2401, 2563)), DType.INT16)
    net.zero_point = lambda dtype: 0
    weights = net.weights((net.pick(3, 6), x.shape[-1]))
    values = weights.value.data.copy()
    values[:2] = [[127], [-127]]
    weights = type(weights).constant("weights", values, weights.type.quant)
    sums = net.builder.add(Dense(accumulator=DType.INT64), x, weights)
    return net.finish(net.tail(sums, x, weights, gain=1, activation="none"))


def test_sums_beyond_a_word(monkeypatch):
    uniform = graphs.random_values

    def with_a_row_of_each_sign(rng, type):
        values = uniform(rng, type)
        if type.dtype is DType.INT16:
            values[:2] = np.array([[1], [-1]]) * (values[:2] | 0x4000) % 2**15 - [[0], [2**15]]
        return values

    layers = graphs.layers(8, 4, [long_layer])
    monkeypatch.setattr(graphs, "random_values", with_a_row_of_each_sign)
    kernels = check_kernels(by_product(dense), CORE, layers, 4)
    assert all(kernel.micro.has_long_sums for kernel in kernels)


def test_additions_equal_the_reference():
    add = kernels_of(binary)[0]

    def wide_add(job):
        """Few additions lack a narrow plane, so this denies them theirs."""
        vars(job.shared(lone_binary).addition)["narrow_plane"] = None
        return add(job)

    kernels = check_kernels([add, wide_add], CORE, graphs.layers(1, 60, [binary_layer], kinds=(Add, Sub)), 30)
    assert {kernel.micro.is_wide for kernel in kernels} == {False, True}
    assert repetitions(kernels) == EVERY_REPETITION


def asymmetric_add_layer(rng):
    net = graphs.Network(rng)
    net.zero_point = lambda dtype: int(rng.integers(-(2**15), 2**15))
    a = net.image(dtype=DType.INT16)
    return net.finish(net.add(a, net.input(a.shape, DType.INT16), "none"))


def test_halfword_arithmetic_equals_the_reference():
    layers = graphs.layers(9, 16, [asymmetric_add_layer])
    layers += graphs.layers(9, 100, [binary_layer], kinds=(Add, Sub, Mul), dtype=DType.INT16)
    kernels = check_kernels(kernels_of(binary)[1:], CORE, layers, 20)
    assert {kernel.micro.scaled for kernel in kernels if kernel.source is binary.HalfwordAdd} == {"", "a", "b"}


def mean_layer(rng):
    net = graphs.Network(rng)
    x = net.image()
    mean = Mean(
        axes=net.pick((1, 2), (1, 2), (1,)),
        keep_dims=True,
        scale=x.type.scale * net.pick(1, 0.37),
        zero_point=net.zero_point(),
    )
    return net.finish(net.builder.add(mean, x))


def test_totals_equal_the_reference():
    kernels = check_kernels(kernels_of(totals), CORE, graphs.layers(10, 90, [graphs.pool_layer] * 4 + [mean_layer]), 14)
    assert {kernel.totals.is_maximum for kernel in kernels} == {False, True}


def whole_pool_layer(rng):
    net = graphs.Network(rng)
    x = net.input((1, 9, 11, net.pick(3, 4, 8)))
    op = net.pick(AveragePool, AveragePool, MaxPool)(size=net.pick((2, 2), (2, 3), (4, 4), (8, 7)), strides=(2, 1))
    return net.finish(net.activate(net.builder.add(op, x)))


def test_pools_equal_the_reference():
    layers = [
        *graphs.layers(11, 24, [graphs.pool_layer], dtype=DType.INT16),
        *graphs.layers(12, 40, [graphs.pool_layer, whole_pool_layer]),
    ]
    kernels = check_kernels(kernels_of(pool), CORE, layers, 18)
    assert {kernel.micro.sweep.size for kernel in kernels} == {1, 2}
