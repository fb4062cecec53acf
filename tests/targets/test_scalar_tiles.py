"""The tiles that both scalar instruction sets have."""

import numpy as np
import pytest

from aotc.ir import DType, Quant, Tensor
from aotc.kernels.catalogue import kernels_in
from aotc.kernels.contract import NotApplicableError
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv2D, Dense
from aotc.ops.tail import Requantize
from tests.support import graphs
from tests.support.kernel_tester import check_kernels, job_of

PACKAGES = {"rv32imc": "aotc.targets.rv32im", "cortex-m0plus": "aotc.targets.armv6m"}


def named(name):
    return {
        core: [each for each in kernels_in(package) if each.keywords["tile"].source.__name__ == name]
        for core, package in PACKAGES.items()
    }


WINOGRAD, QUADS, TRIPLES, COLUMNS = map(named, ("ScalarWinograd", "QuadProduct", "TripleProduct", "ColumnDepthwise"))
PLAIN_3X3 = {"kernel": (3, 3), "strides": (1, 1), "dilations": (1, 1)}


def wide_conv(rng, **choices):
    net = graphs.Network(rng)
    x = net.input((1, net.pick(3, 4, 5), net.pick(10, 11, 16, 19), net.pick(3, 4, 8, 12, 20, 23)))
    padding = net.pick("same", "same", "valid", ((2, 0), (0, 1)), ((0, 3), (1, 0)))
    return net.finish(net.conv(x, net.pick(2, 4, 6, 7, 8), padding=padding, **PLAIN_3X3, **choices))


@pytest.mark.parametrize("core", WINOGRAD)
def test_winograd_equals_the_reference(core):
    cases = graphs.layers(1, 3, [wide_conv], result=DType.INT16) + graphs.layers(2, 40, [wide_conv])
    ran = check_kernels(WINOGRAD[core], core, cases, 14)
    assert len({each.micro.epilogue.form.rung for each in ran}) > 2
    assert any(each.micro.geometry.channels > 16 for each in ran)


@pytest.mark.parametrize("core", QUADS)
@pytest.mark.parametrize("zero_point", [0, 127, -128])
def test_quads_equal_the_reference(core, zero_point):
    cases = graphs.layers(3, 60, [graphs.dense_layer], weight_zero_point=zero_point)
    check_kernels(QUADS[core], core, cases, 6 if zero_point else 16)


def column_layer(rng):
    net = graphs.Network(rng)
    x = net.input((1, net.pick(5, 9, 14, 23), 1, net.pick(3, 4, 9)))
    window = {"kernel": (net.pick(2, 3, 4, 5, 10), 1), "strides": (net.pick(1, 1, 2), 1), "dilations": (1, 1)}
    return net.finish(net.depthwise(x, 1, weight_zero_point=net.pick(0, 0, -37), **window))


@pytest.mark.parametrize("core", COLUMNS)
def test_depthwise_columns_equal_the_reference(core):
    ran = check_kernels(COLUMNS[core], core, graphs.layers(4, 40, [column_layer]), 8)
    assert {each.windows.geometry.stride_y for each in ran} == {1, 2}
    assert {each.windows.geometry.is_padded for each in ran} == {False, True}


def heavy_layer(op, shape, weight_shape, total):
    """Each filter's weights have one sign, and add up to `total`."""
    net, length = graphs.Network(np.random.default_rng(0)), np.prod(weight_shape[1:])
    net.zero_point = lambda dtype: 0
    signs = np.resize([1, -1, -1, 1, 1], weight_shape[0])[:, None]
    weights = (signs * ((total + np.arange(length)) // length)).reshape(weight_shape).astype(np.int8)
    sums = net.builder.add(op, net.input(shape), Tensor.constant("weights", weights, Quant.per_tensor(1, 0)))
    scale = float(sums.type.scale) * total * 1.1
    return net.finish(net.builder.add(Requantize(scale=scale, rounding=Rounding.DOUBLE), sums))


@pytest.mark.parametrize(
    ("core", "factories", "layer", "bits"),
    [
        *((core, each[-1:], (Conv2D(), (1, 8, 34, 16), (6, 3, 3, 16)), 22) for core, each in WINOGRAD.items()),
        *((core, each, (Dense(), (12, 520), (8, 520)), 24) for core, each in QUADS.items()),
        ("rv32imc", TRIPLES["rv32imc"], (Dense(), (24, 72), (8, 72)), 21),
    ],
)
def test_sums_at_the_ends_of_their_lanes(core, factories, layer, bits, monkeypatch):
    def in_extreme_runs(rng, type):
        runs = rng.choice([-128, 127], type.shape[:-1])
        if type.rank == 4:
            runs = np.broadcast_to(runs[:, :1, np.arange(type.shape[2]) // 4], runs.shape)
        return np.broadcast_to(runs[..., None], type.shape).astype(np.int8)

    most = 2 ** (bits - 1) // 128 - 1
    fitting, too_heavy = (heavy_layer(*layer, total) for total in (most, most + 1))
    monkeypatch.setattr(graphs, "random_values", in_extreme_runs)
    if bits == 21:
        ran = check_kernels(factories, core, [fitting, too_heavy])
        assert [each.micro.chunks for each in ran] == [1, 2] * len(factories)
        return
    check_kernels(factories, core, [fitting])
    with pytest.raises(NotApplicableError, match="bits"):
        factories[-1](job_of(too_heavy))
