import pytest

from aotc.ir import DType
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.gemm.padded_rows import PaddedRows
from aotc.kernels.gemm.sequence_list import listed_pixels
from aotc.kernels.requantize.rungs import Rung
from aotc.ops.binary import Add, Mul, Prelu, Sub
from aotc.ops.fixed_point import Rounding
from aotc.ops.pool import AveragePool
from aotc.ops.reduction import Mean
from aotc.targets.zve32x import depthwise, elementwise, gemm, paired, pool, totals
from tests.support import graphs
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions, table_layers
from tests.support.kernel_tester import check_kernels

TARGET = "rv32imc-zve32x"


def on(strategy, module):
    return [factory for factory in kernels_of(module) if factory.keywords["strategy"].func is strategy]


GEMM, DEPTHWISE = on(listed_pixels, gemm), kernels_of(depthwise)


@pytest.mark.parametrize("vlen", [128, 512])
def test_gemm_tiles_equal_the_reference(vlen):
    cases = graphs.layers(vlen, 40, [graphs.conv_layer, graphs.conv_layer, graphs.dense_layer], residual=False)
    check_kernels(GEMM, TARGET, cases, 12, vlen=vlen)


@pytest.mark.parametrize("vlen", [128, 256])
def test_paired_tiles_equal_the_reference(vlen):
    kinds = graphs.conv_layer, graphs.conv_layer, graphs.dense_layer
    cases = [
        *graphs.layers(256, 12, kinds, residual=False, result=DType.INT16),
        *graphs.layers(256, 120, kinds, residual=False),
    ]
    ran = [each.micro for each in check_kernels(on(listed_pixels, paired), TARGET, cases, 7, vlen=vlen)]
    assert {(each.loops.form.is_per_channel, bool(each.workspace_bytes)) for each in ran} >= {
        (True, True),
        (False, False),
    }
    assert {each.loops.form.rounds_up for each in ran} == {each.loops.form.bits == 8 for each in ran} == {False, True}


@pytest.mark.parametrize("vlen", [128, 256])
def test_depthwise_tiles_equal_the_reference(vlen):
    ran = check_kernels(DEPTHWISE, TARGET, graphs.layers(vlen, 40, [graphs.depthwise_layer]), 16, vlen=vlen)
    assert {each.micro.shape.holds_rows for each in ran} == {False, True}


def thin_depthwise_layer(rng):
    net = graphs.Network(rng)
    return net.finish(net.depthwise(net.input((1, 4, net.pick(6, 9, 12), net.pick(2, 3, 4, 8))), 1, strides=(1, 1)))


def test_depthwise_pixels_abreast():
    ran = check_kernels(DEPTHWISE[:1], TARGET, graphs.layers(0, 10, [thin_depthwise_layer]), vlen=256)
    abreast = [each.micro for each in ran if each.micro.shape.abreast]
    assert {each.clear % each.abreast == 0 for each in abreast} == {False, True}


def first_layer(rng, dtype=DType.INT8):
    net = graphs.Network(rng)
    x = net.input((1, 5, net.pick(7, 26, 51), net.pick(1, 3)), dtype)
    return net.finish(net.conv(x, net.pick(6, 16, 34), kernel=net.pick((3, 3), (2, 5))))


def test_few_channels_in_padded_rows():
    factories = [*on(PaddedRows, gemm)[1:3], *on(PaddedRows, paired)[::3]]
    cases = [*graphs.layers(1, 3, [first_layer], dtype=DType.INT16), *graphs.layers(0, 24, [first_layer])]
    ran = check_kernels(factories, TARGET, cases, 6)
    assert {each.micro.layer.input.type.dtype for each in ran} == {DType.INT8, DType.INT16}
    assert any(each.geometry.out_width > each.listed for each in (kernel.windows for kernel in ran))


@pytest.mark.parametrize(
    ("choices", "factories"),
    [
        ({"dtype": DType.INT16}, GEMM + DEPTHWISE * 2),
        ({"dtype": DType.INT16, "weight_dtype": DType.INT4}, GEMM + DEPTHWISE),
        ({"result": DType.INT16}, GEMM),
        ({"dtype": DType.INT16, "result": DType.INT8}, GEMM),
        ({"weight_dtype": DType.INT4}, GEMM + DEPTHWISE),
        ({"weight_zero_point": 127}, GEMM + DEPTHWISE),
        ({"weight_zero_point": -128, "per_channel": False}, GEMM + DEPTHWISE),
    ],
    ids=["16x8", "16x4", "to int16", "to int8", "int4", "weights below zero", "weights above zero"],
)
def test_other_types(choices, factories):
    kinds = graphs.conv_layer, graphs.depthwise_layer, graphs.dense_layer
    ran = check_kernels(factories, TARGET, graphs.layers(3, 60, kinds, residual=False, **choices), 6)
    assert choices.get("dtype") is not DType.INT16 or Rung.ONCE in {each.micro.epilogue.form.rung for each in ran}


def test_biases_with_a_fraction():
    ran = check_kernels([*GEMM[1:3], *DEPTHWISE], TARGET, graphs.layers_with_fractional_biases())
    assert all(each.micro.epilogue.form.fraction_bits for each in ran)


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


def whole_average_layer(rng):
    net = graphs.Network(rng)
    x = net.input((1, 7, 9, net.pick(*graphs.CHANNELS)))
    requantized = {"rounding": Rounding.EVEN, "scale": 0.7 * x.type.scale, "zero_point": net.zero_point()}
    counted = {"padding": ((1, 1), (1, 2)), "counted_padding": ((1, 1), (1, 2)), **requantized}
    op = AveragePool(size=net.pick((2, 3), (4, 4)), strides=(2, 1), **net.pick({}, requantized, counted))
    return net.finish(net.builder.add(op, x))


@pytest.mark.parametrize("vlen", [128, 256])
def test_pools_equal_the_reference(vlen):
    cases = [
        *graphs.layers(vlen, 6, [graphs.pool_layer], dtype=DType.INT16),
        *graphs.layers(vlen, 6, [whole_average_layer]),
        *graphs.layers(vlen, 80, [graphs.pool_layer, graphs.pool_layer, mean_layer]),
    ]
    ran = check_kernels([*kernels_of(pool), *kernels_of(totals)], TARGET, cases, 14, vlen=vlen)
    averages = [each.micro.layer for each in ran if isinstance(each.micro, pool.VectorAveragePool)]
    assert {layer.has_one_divisor for layer in averages} == {False, True}


@pytest.mark.parametrize("vlen", [128, 1024])
def test_elementwise_tiles_equal_the_reference(vlen):
    kinds = Add, Sub, Mul, Prelu, Prelu
    wide = graphs.layers(vlen, 25, [binary_layer], kinds=kinds, dtype=DType.INT16)
    cases = [*table_layers(), *wide, *graphs.layers(vlen, 50, [binary_layer], kinds=kinds)]
    ran = check_kernels(kernels_of(elementwise), TARGET, cases, 20, vlen=vlen)
    assert repetitions(each for each in ran if not isinstance(each.micro, elementwise.VectorLookUp)) == EVERY_REPETITION
