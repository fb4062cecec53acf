"""The GEMM and depthwise kernels, in QEMU."""

import itertools

import numpy as np
import pytest

from aotc.ir import DType, Quant, Tensor
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.contract import NotApplicableError
from aotc.kernels.linear import linear_layer
from aotc.kernels.linear_tiles import LinearTiledKernel
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.windows import InPlace, RowPairs, Sequence, Strips
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv2D
from aotc.ops.tail import BiasAdd, Requantize
from aotc.targets.helium import depthwise, gemm, neighbours
from aotc.targets.helium.row_sweep import RowWalk
from tests.support.graphs import Network, branching_network, conv_layer, dense_layer, depthwise_layer, layers
from tests.support.kernel_tester import check_kernels, job_of
from tests.support.running import assert_compiles_exactly

TARGET = "cortex-m55"
GEMM, DEPTHWISE = kernels_of(gemm), kernels_of(depthwise)
ONE_PIXEL = list(gemm.TILES[0].kernels())
HALFWORD_SUMS, WORD_SUMS = (list(tile.kernels()) for tile in depthwise.TILES)


def one_layer(seed, shape, kind, dtype=DType.INT8, **choices):
    net = Network(np.random.default_rng(seed))
    return net.finish(getattr(net, kind)(net.input(shape, dtype), **choices))


def test_gemm_kernels_equal_the_reference():
    graphs = layers(1, 80, (conv_layer, conv_layer, dense_layer), residual=False)
    kernels = check_kernels(GEMM, TARGET, graphs, 16)
    assert {(kernel.micro.product.walk.abreast, kernel.micro.product.is_looped) for kernel in kernels} == set(
        itertools.product((1, 2), (False, True))
    )
    assert {type(kernel.windows) for kernel in kernels} == {InPlace, RowPairs, Strips, Sequence}
    assert {kernel.micro.product.form.is_scalar for kernel in kernels} == {False, True}


def test_depthwise_kernels_equal_the_reference():
    check_kernels(DEPTHWISE, TARGET, layers(2, 200, (depthwise_layer,)), 12)


@pytest.mark.parametrize(
    ("choices", "factories"),
    [
        ({"dtype": DType.INT16}, [*GEMM, *WORD_SUMS]),
        ({"result": DType.INT16}, GEMM),
        ({"dtype": DType.INT16, "result": DType.INT8}, GEMM),
        ({"weight_dtype": DType.INT4}, [*GEMM, *DEPTHWISE[1:]]),
        ({"weight_zero_point": 127}, [*ONE_PIXEL, *WORD_SUMS]),
        ({"weight_zero_point": -128}, [*ONE_PIXEL, *WORD_SUMS]),
    ],
    ids=["16x8", "to int16", "to int8", "int4", "weights_below_zero", "weights_above_zero"],
)
def test_other_types(choices, factories):
    graphs = layers(3, 120, (conv_layer, depthwise_layer, depthwise_layer, dense_layer), residual=False, **choices)
    sequences = [one_layer(0, (1, 21, 1, 6), kind, kernel=(3, 1), **choices) for kind in ("conv", "depthwise")]
    check_kernels(factories, TARGET, [*graphs, *sequences], 5)


def test_large_and_wide_layers():
    plain = {"strides": (1, 1), "dilations": (1, 1), "gain": 1}
    graphs = [
        one_layer(1, (1, 3, 70, 24), "conv", filters=6, kernel=(3, 3), padding="same", **plain),
        one_layer(2, (1, 2, 3, 300), "conv", filters=5, kernel=(2, 2), padding="same", **plain),
        one_layer(3, (1, 4, 40, 6), "conv", filters=8, kernel=(3, 3), strides=(1, 2), dilations=(1, 6), groups=2),
        one_layer(4, (2, 5000), "dense", filters=7),
        one_layer(7, (1, 2, 5, 700), "conv", filters=6, kernel=(1, 1), padding="valid", **plain),
        one_layer(5, (1, 41, 1, 5), "conv", filters=7, kernel=(3, 1), strides=(2, 1), dilations=(4, 1), padding="same"),
        one_layer(6, (1, 2, 3, 40), "conv", filters=9, kernel=(3, 3), padding="same", weight_zero_point=9, **plain),
        *(
            one_layer(seed, shape, "depthwise", multiplier=multiplier, kernel=kernel, padding=padding, **plain)
            for seed, (shape, multiplier, kernel, padding) in enumerate(
                [
                    ((1, 8, 9, 20), 1, (7, 7), "same"),
                    ((1, 7, 6, 16), 1, (6, 5), "same"),
                    ((1, 3, 4, 528), 1, (3, 3), "same"),
                    ((1, 4, 4, 528), 1, (3, 3), "valid"),
                    ((1, 4, 50, 16), 1, (3, 3), "same"),
                    ((1, 4, 3, 3), 8, (3, 3), "same"),
                    ((1, 4, 3, 2), 21, (2, 2), "same"),
                    ((1, 3, 3, 16), 1, (1, 1), "valid"),
                    ((1, 37, 1, 5), 3, (7, 1), "same"),
                ]
            )
        ),
    ]
    check_kernels([*GEMM, *DEPTHWISE], TARGET, graphs, len(graphs))


def test_neighbours_share_their_vectors():
    cases = [  # a shape, the filters, a kernel, a stride, and the tail
        ((1, 14, 16, 16), 8, (3, 3), 1, {"activation": "relu", "rounding": Rounding.EVEN}),
        ((1, 8, 12, 16), 132, (3, 3), 2, {"activation": "clamp", "rounding": Rounding.DOUBLE}),
        ((1, 12, 11, 32), 12, (1, 2), 1, {"activation": "none", "rounding": Rounding.DOUBLE, "padding": "valid"}),
    ]
    graphs = []
    for seed, (shape, filters, kernel, stride, tail) in enumerate(cases, 1):
        choices = {"strides": (stride, stride), "dilations": (1, 1), "padding": "same", "gain": 1} | tail
        graphs.append(one_layer(seed, shape, "conv", filters=filters, kernel=kernel, groups=1, **choices))
    kernels = check_kernels(kernels_of(neighbours), TARGET, graphs)
    assert {type(kernel.windows) for kernel in kernels} == {InPlace, Strips}
    assert {kernel.micro.shape.filters for kernel in kernels} == {8, 12, 132}
    assert {kernel.micro.shape.form.is_line for kernel in kernels} == {False, True}


def test_short_tiles_of_busy_layers_are_unrolled():
    plain = {"kernel": (1, 1), "strides": (1, 1), "padding": "valid", "groups": 1}
    graphs = [one_layer(0, (1, 13, 13, 12), "conv", filters=filters, **plain) for filters in (24, 32)]
    kernels = check_kernels([GEMM[0], GEMM[len(ONE_PIXEL)]], TARGET, graphs)
    assert {kernel.micro.product.unrolled for kernel in kernels} == {2, 4}


def constant_layer(weights, bias, multipliers, rounding=Rounding.DOUBLE, zero_point=0, fraction_bits=0):
    """A depthwise layer over a sequence, for `weights[channel, tap]`, whose input has a zero point of 0."""
    net = Network(np.random.default_rng(0))
    net.zero_point = lambda _: 0
    channels, taps = weights.shape
    x = net.input((1, taps + 60, 1, channels))
    quant = Quant.per_axis(np.broadcast_to(multipliers, channels), 0, 0)
    kernel = Tensor.constant("weights", weights.astype(np.int8)[..., None, None], quant)
    sums = net.builder.add(Conv2D(), x, kernel)
    sums = net.builder.add(
        BiasAdd(fraction_bits=fraction_bits),
        sums,
        Tensor.constant("bias", np.broadcast_to(bias, channels).astype(np.int32)),
    )
    return net.finish(net.builder.add(Requantize(scale=x.type.scale, zero_point=zero_point, rounding=rounding), sums))


SMALL_WEIGHTS = np.random.default_rng(0).integers(-2, 3, (16, 2))
HALVES = 2.0 ** -np.arange(1, 5).repeat(4)


@pytest.mark.parametrize(
    ("rung", "choices"),
    [
        (Rung.TWICE_UP, {"multipliers": HALVES * 0.7, "zero_point": -128}),
        (Rung.TWICE_AWAY, {"multipliers": HALVES * 0.7}),
        (Rung.DOUBLE, {"multipliers": HALVES * 2.8}),
        (Rung.ONCE, {"multipliers": HALVES * 2.8137, "rounding": Rounding.EVEN}),
        (Rung.EVEN, {"multipliers": HALVES * 3, "rounding": Rounding.EVEN}),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_each_rung_is_taken_where_it_is_exact(rung, choices):
    graph = constant_layer(SMALL_WEIGHTS, np.arange(16), **choices)
    rungs = {kernel.tile.channels: kernel.micro.form.rung for kernel in check_kernels(DEPTHWISE, TARGET, [graph])}
    assert rungs[8] is rung
    assert rungs[16] is (Rung.FIXED_LINE if rung in (Rung.TWICE_UP, Rung.ONCE) else rung)


def test_a_bias_keeps_its_fraction():
    bias = np.random.default_rng(0).integers(-5000, 5000, 16)
    graphs = [
        constant_layer(SMALL_WEIGHTS, bias, HALVES * gain, Rounding.EVEN, fraction_bits=bits)
        for gain, bits in ((0.8137, 8), (2, 1))
    ]
    forms = {kernel.micro.form for kernel in check_kernels(DEPTHWISE, TARGET, graphs)}
    assert {(form.rung, form.fraction_bits) for form in forms} == {(Rung.FIXED_LINE, 0), (Rung.ONCE, 8), (Rung.EVEN, 1)}


def test_int16_outputs_with_two_bounds_leave_registers_for_any_rung():
    """The window is looped over and the filters are ragged, which takes the most."""
    choices = {"result": DType.INT16, "activation": "clamp", "rounding": Rounding.DOUBLE, "gain": 0.3}
    graphs = [
        one_layer(
            seed,
            (1, 2, 3, 700),
            "conv",
            filters=6,
            kernel=(1, 1),
            strides=(1, 1),
            padding="valid",
            per_channel=False,
            **choices,
        )
        for seed in range(6)
    ]
    forms = {kernel.micro.product.form for kernel in check_kernels([GEMM[0], GEMM[len(ONE_PIXEL)]], TARGET, graphs)}
    assert {form.is_scalar for form in forms if form.rung is Rung.TWICE_AWAY} == {False, True}


@pytest.mark.parametrize("taps", [1, 2, 3, 9, 28, 64])
def test_halfword_sums_are_exact_with_the_heaviest_weights(taps):
    weights = np.random.default_rng(taps).choice([-127, 127], (16, taps))
    weights[:4] = [[127], [127], [-127], [-127]]
    weights[:, 0] -= np.sign(weights[:, 0]) * 8 * (taps > 12)
    graphs = [constant_layer(weights, bias, 1 / (130 * taps)) for bias in (0, 2**21)]
    check_kernels(HALFWORD_SUMS[-1:], TARGET, graphs)


@pytest.mark.parametrize(("taps", "reason"), [(65, "coarse sum fits"), (16, "coarse sum is off")])
def test_halfword_sums_refuse_heavier_weights(taps, reason):
    with pytest.raises(NotApplicableError, match=reason):
        HALFWORD_SUMS[-1](job_of(constant_layer(np.full((16, taps), 127), 0, 1 / 4000)))


def test_depthwise_rows_are_read_in_place_up_to_their_edges():
    cases = [  # a shape, a kernel, a stride and a dilation
        ((1, 3, 7, 8), (3, 3), 1, 1),
        ((1, 3, 8, 4), (3, 3), 1, 1),
        ((1, 3, 9, 4), (1, 5), 1, 1),
        ((1, 4, 6, 16), (3, 3), 2, 1),
        ((1, 3, 7, 8), (3, 3), 2, 1),
        ((1, 3, 2, 36), (3, 3), 1, 1),
        ((1, 5, 7, 12), (3, 3), 1, 2),
        ((1, 6, 1, 20), (5, 1), 1, 1),
    ]
    plain = {"multiplier": 1, "padding": "same", "gain": 1, "rounding": Rounding.EVEN}
    graphs = []
    for shape, kernel, stride, dilation in cases:
        window = {"kernel": kernel, "strides": (stride, stride), "dilations": (dilation, dilation)}
        tries = (one_layer(seed, shape, "depthwise", **window, **plain) for seed in range(9))
        graphs.append(next(each for each in tries if linear_layer(job_of(each)).weights.min() > -128))
    walks = [kernel.micro.walk for kernel in check_kernels(HALFWORD_SUMS[:1], TARGET, graphs)]
    assert len(walks) == len(cases)
    assert all(isinstance(walk, RowWalk) for walk in walks)
    assert {walk.abreast for walk in walks} == {0, 1, 2, 4}


def test_weights_of_minus_128_take_word_sums():
    graph = constant_layer(np.full((16, 9), -128), 0, 1 / 800)
    check_kernels(WORD_SUMS[-1:], TARGET, [graph])
    with pytest.raises(NotApplicableError, match="Two products"):
        HALFWORD_SUMS[-1](job_of(graph))


@pytest.mark.parametrize(("seed", "build"), [(1, {"cflags": "-O0"}), (2, {"cflags": "-Os"}), (3, {"cc": "clang"})])
def test_networks_are_exact_in_any_build(seed, build):
    built = assert_compiles_exactly(branching_network(np.random.default_rng(seed), blocks=8), TARGET, **build)
    linear = [task.best for task in built.program.lowered.tasks if isinstance(task.best, LinearTiledKernel)]
    assert any(kernel.name.startswith("Helium") for kernel in linear)
