import itertools
from dataclasses import replace

import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.ir import DType, Quant, Tensor, TensorType
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.gemm.triples import GAP
from aotc.kernels.linear import linear_layer
from aotc.kernels.linear_tiles import WeightFormat
from aotc.kernels.requantize.rungs import Rung
from aotc.ops.binary import Add, Mul, Sub
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Dense
from aotc.ops.pool import AveragePool
from aotc.ops.reduction import Mean
from aotc.ops.reference import Reference
from aotc.ops.tail import Requantize
from aotc.options import Options
from aotc.targets.rv32im import add, arithmetic, dense, depthwise, pool, triples
from aotc.targets.rv32im.depthwise_blocks import BlockShape, column_routine
from aotc.targets.rv32im.requantize import Form
from aotc.targets.rv32im.weights import FORMATS
from tests.support import graphs
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions
from tests.support.kernel_tester import check_kernels, job_of
from tests.support.running import run_emitted

TARGET = "rv32imc"
DENSE = kernels_of(dense)[:-1]
DEPTHWISE = kernels_of(depthwise)[:1]
NARROW = kernels_of(depthwise)[-1:]
TRIPLES, LONG_TRIPLES = kernels_of(triples)[:2], kernels_of(triples)[2:]
BYTE_GEMM = [*TRIPLES, *DENSE[:2]]


def test_matrix_kernels_equal_the_reference():
    cases = graphs.layers(1, 60, [graphs.conv_layer, graphs.conv_layer, graphs.dense_layer], residual=False)
    check_kernels(BYTE_GEMM, TARGET, cases, 24)


def test_depthwise_kernel_equals_the_reference():
    check_kernels(DEPTHWISE, TARGET, graphs.layers(2, 60, [graphs.depthwise_layer]), 40)


def narrow_layer(rng, dtype=DType.INT8, **choices):
    net = graphs.Network(rng)
    x = net.input((1, net.pick(2, 3, 7, 19), net.pick(2, 3, 5, 7, 8), net.pick(2, 5, 16, 24)), dtype)
    return net.finish(net.depthwise(x, 1, kernel=net.pick((3, 3), (3, 3), (2, 2), (1, 5), (3, 1)), **choices))


def test_narrow_depthwise_kernel_equals_the_reference():
    others = {"dtype": DType.INT16}, {"weight_dtype": DType.INT4}, {"weight_zero_point": 90}, {"per_channel": False}
    cases = [*graphs.layers(1, 30, [narrow_layer]), *graphs.layers_with_fractional_biases()]
    cases += [case for choices in others for case in graphs.layers(2, 5, [narrow_layer], **choices)]
    ran = [each.micro for each in check_kernels(NARROW, TARGET, cases, len(cases))]
    assert {each.weight_format for each in ran} == set(FORMATS)
    assert {each.epilogue.form.has_relu for each in ran} == {False, True}
    assert {(each.epilogue.form.scale_bits, each.epilogue.form.rung is Rung.LINE) for each in ran} == {
        (0, False),
        (GAP, False),
        (GAP, True),
    }
    assert any(each.windows.listed_rows < each.geometry.out_height for each in ran)
    assert any(each.geometry.stride_x > 1 for each in ran)


def pointwise_layer(rng, filters, depth, **choices):
    """Its pixels leave a lone triple."""
    net = graphs.Network(rng)
    x = net.input((1, 1, 27, depth))
    return net.finish(net.conv(x, filters, kernel=(1, 1), strides=(1, 1), padding="same", **choices))


def test_the_loop_of_products_is_entered_at_each_tap():
    rng = np.random.default_rng(0)
    cases = [pointwise_layer(rng, 8, depth) for depth in range(2, 19)]
    assert len(check_kernels(TRIPLES[:1], TARGET, cases, 8)) == 8
    assert len(check_kernels(LONG_TRIPLES[1:], TARGET, cases, len(cases))) == len(cases)


def test_a_lone_triple_takes_blocks_of_filters_in_pairs():
    """The filters are one block, pairs, and an odd number."""
    rng = np.random.default_rng(0)
    formats = (
        {},
        {"weight_dtype": DType.INT4},
        {"weight_zero_point": 40},
        {"per_channel": False},
        {"result": DType.INT16},
    )
    cases = [pointwise_layer(rng, *shape, **each) for shape in ((4, 3), (8, 12), (12, 16), (20, 7)) for each in formats]
    ran = [each.micro for each in check_kernels(LONG_TRIPLES[:1], TARGET, cases, len(cases))]
    assert {(each.filters, each.weight_format) for each in ran if each.lanes} == set(
        itertools.product((4, 8, 12, 20), FORMATS)
    )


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
    check_kernels(factories, TARGET, graphs.layers(3, 45, kinds, residual=False, **choices), 4)


def dense_of(weights, multipliers, rounding, dtype=DType.INT8, result=DType.INT8, weight_dtype=DType.INT8, zero=0):
    """Seven pixels, so that each size of tile runs."""
    net = graphs.Network(np.random.default_rng(0))
    quant = Quant.per_axis(np.resize(multipliers, len(weights)), zero, 0)
    constant = Tensor.constant("weights", weights.astype(np.int8), quant, weight_dtype)
    x = net.builder.input("x", TensorType((7, weights.shape[1]), dtype, Quant.per_tensor(1, 0)))
    sums = net.builder.add(Dense(accumulator=graphs.accumulator_for(x)), x, constant)
    return net.finish(net.builder.add(Requantize(scale=1, zero_point=0, dtype=result, rounding=rounding), sums))


def test_long_patches_are_summed_in_chunks():
    rng = np.random.default_rng(0)
    cases = [
        dense_of(rng.choice([-8, 7], (5, 1203)), [3e-3], Rounding.DOUBLE, weight_dtype=DType.INT4),
        dense_of(rng.integers(-128, 128, (5, 203)), [3e-4], Rounding.DOUBLE, zero=-90),
    ]
    ran = check_kernels(TRIPLES, TARGET, cases)
    assert len({each.micro.weight_format for each in ran if each.micro.chunks > 1}) == 2


def test_sums_beyond_32_bits_saturate():
    """The weights lean to one side, so that inputs at the ends of their range overflow a word, and some come back."""
    rng, depth = np.random.default_rng(0), 2051
    weights = np.clip(rng.normal([[100], [-100], [0], [20], [64]], 30, (5, depth)), -127, 127)
    graph = dense_of(weights, [1e-4], Rounding.REDUCED, DType.INT16, DType.INT16)
    assert all(each.micro.chunks for each in check_kernels(DENSE, TARGET, [graph]))
    turns = np.array([0, 500, 1000, 1025, 1050, 1500, depth])
    x = np.where(np.arange(depth) < turns[:, None], 2**15 - 1, -(2**15)).astype(np.int16)
    built = build(graph, Options(target=TARGET, name="net"))
    assert "pixel_product" in built.fit.emitter.files["net.c"]
    assert run_emitted(built.fit.emitter, [[x]]).outputs[0][0] == Reference(graph).run([x])[0].tobytes()


@pytest.mark.parametrize(
    ("rounding", "multipliers", "rung"),
    [
        (Rounding.DOUBLE, [0.25, 0.3, 0.5, 0.75, 2.6], Rung.DOUBLE),
        (Rounding.DOUBLE, [0.5, 1, 2.6], Rung.ONCE),
        (Rounding.EVEN, [3 / 64, 5 / 8, 1.5, 0.3], Rung.EVEN),
    ],
)
def test_ties_and_large_multipliers(rounding, multipliers, rung):
    weights = np.random.default_rng(0).integers(-20, 20, (40, 3))
    ran = check_kernels(BYTE_GEMM[1:3], TARGET, [dense_of(weights, multipliers, rounding, result=DType.INT16)])
    assert {each.micro.epilogue.form.rung for each in ran} == {rung}


def test_biases_with_a_fraction():
    cases = graphs.layers_with_fractional_biases()
    factories = LONG_TRIPLES[:1] + BYTE_GEMM[1:] + DEPTHWISE
    forms = [each.micro.epilogue.form for each in check_kernels(factories, TARGET, cases)]
    assert {(each.has_fraction, each.rung is Rung.LINE) for each in forms} == {(True, False), (False, True)}


def column_layer(taps):
    net = graphs.Network(np.random.default_rng(0))
    return net.finish(net.depthwise(net.input((1, 20, 1, 4)), 1, kernel=(taps, 1), strides=(1, 1), dilations=(1, 1)))


@pytest.mark.parametrize(("has_relu", "is_per_channel"), list(itertools.product([False, True], repeat=2)))
def test_the_widest_epilogues_have_their_registers(has_relu, is_per_channel):
    widest = Form(Rung.EVEN, 8, has_relu, is_per_channel, has_fraction=is_per_channel, out_bytes=1, scale_bits=11)
    lean = replace(widest, rung=Rung.TWICE_AWAY, prescale=2, has_fraction=False, surplus=9)
    line = replace(lean, rung=Rung.LINE, is_per_channel=True, surplus=0)
    for tile, form in itertools.product(triples.TILES[:2], (widest, lean, line)):
        shape = triples.Shape(tile.channels, tile.pixels // 3, 0, 1, WeightFormat.NIBBLES, form, True, True)
        assert triples._routine(shape).code_bytes
    for rows, taps in ((8, 4), (6, 6)):
        graph = column_layer(taps)
        shape = BlockShape(linear_layer(job_of(graph)).geometry, rows, 1, (), 0, WeightFormat.NIBBLES, widest)
        assert column_routine(shape).code_bytes


def mean_layer(rng, dtype):
    net = graphs.Network(rng)
    x, rounding = net.image(dtype=dtype), net.pick(Rounding.DOUBLE, Rounding.EVEN)
    scale, zero_point = x.type.scale * net.pick(1, 0.37), net.zero_point(dtype)
    return net.finish(
        net.builder.add(
            Mean(axes=net.pick((1, 2), (1, 2), (1,)), scale=scale, zero_point=zero_point, rounding=rounding), x
        )
    )


def whole_average_layer(rng, dtype):
    """Every window divides by its full size."""
    net, padding = graphs.Network(rng), ((1, 1), (1, 1))
    even = {"rounding": Rounding.EVEN, "padding": padding, "counted_padding": padding, "scale": 0.03}
    op = AveragePool(size=(3, 2), strides=(2, 1), **net.pick({}, even, {"ties_up": dtype is DType.INT8}))
    return net.finish(net.builder.add(op, net.input((1, 5, 4, net.pick(3, 8)), dtype)))


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
def test_pools_equal_the_reference(dtype):
    cases = graphs.layers(1, 70, [graphs.pool_layer] * 3 + [mean_layer, whole_average_layer], dtype=dtype)
    ran = [each.micro for each in check_kernels(kernels_of(pool), TARGET, cases, 12)]
    assert {each.layer.has_one_divisor for each in ran if isinstance(each, pool.ScalarAveragePool)} == {False, True}
    assert {each.totals.is_maximum for each in ran if isinstance(each, pool.ScalarTotals)} == {False, True}


def test_products_and_wide_additions_equal_the_reference():
    kinds = Add, Sub, Mul
    wide = graphs.layers(1, 42, [binary_layer], kinds=kinds, dtype=DType.INT16)
    cases = [*wide, *graphs.layers(2, 30, [binary_layer], kinds=kinds)]
    assert repetitions(check_kernels(kernels_of(arithmetic), TARGET, cases, 22)) == EVERY_REPETITION
