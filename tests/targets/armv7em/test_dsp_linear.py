import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from aotc.asm.tuning.cortex import CORTEX_M7
from aotc.ir import DType
from aotc.kernels.catalogue import kernels_of, name_of
from aotc.kernels.contract import NotApplicableError
from aotc.kernels.requantize.rungs import Rung
from aotc.ops.fixed_point import Rounding
from aotc.targets.armv7em import (
    dense,
    depthwise,
    depthwise_3x3,
    depthwise_column,
    depthwise_row,
    dot,
    gemm,
    large_dense,
    pool,
    winograd,
)
from aotc.targets.armv7em.gemm_products import Packing
from aotc.targets.armv7em.widen import Layout
from aotc.targets.cores import find_target
from tests.support.graphs import Network, conv_layer, dense_layer, depthwise_layer, layers, pool_layer
from tests.support.kernel_tester import check_kernels, job_of
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly

TARGET = "cortex-m4"
PLAIN_3X3 = {"kernel": (3, 3), "strides": (1, 1), "dilations": (1, 1)}
SIGNED = {"activation": "none", "rounding": Rounding.DOUBLE, "gain": 1}  # no line is exact for these
FAR_APART_SCALES = """input %x: int8[1,3,9,4] {scale=0.1}
    const %w: int8[4,3,3,1] {scale=(0.6, 0.0031, 1.7, 0.02), axis=0} = random(seed=1, low=-2, high=2)
    %y = conv2d(%x, %w, strides=(1, STEP), padding=((1, 1), (1, 1))) | requantize(scale=0.1, zero_point=3)  output %y"""
WIDENED, SEQUENCES = ([k for k in kernels_of(gemm) if name_of(k).endswith(end)] for end in ("Widened", "Sequence"))
GEMMS, OFFSET_GEMMS = WIDENED[:2], WIDENED[2:]
*DENSES, OFFSET_DENSE = kernels_of(dense)
MATRICES = (conv_layer, conv_layer, dense_layer)
RUNGS = {Rung.FIXED_LINE, Rung.LINE, Rung.REDUCED, Rung.TWICE_AWAY, Rung.DOUBLE}


def sized(rng, shape, layer=Network.conv, dtype=DType.INT8, **choices):
    net = Network(rng)
    return net.finish(layer(net, net.input((1, *shape), dtype), **choices))


def rungs(shapes):
    return {each.rung for each in shapes}


def test_matrix_kernels_equal_the_reference():
    graphs = layers(1, 50, MATRICES, residual=False)
    graphs[:0] = layers(2, 4, (conv_layer, dense_layer), residual=False, weight_zero_point=-77)
    graphs[:0] = layers(3, 3, (dense_layer,), filters=10, per_channel=False, **SIGNED)
    graphs[:0] = layers(4, 3, (conv_layer,), residual=False, weight_dtype=DType.INT4)
    graphs[:0] = [sized(np.random.default_rng(n), (7, 6, 7), filters=n, **SIGNED, **PLAIN_3X3) for n in (1, 2, 5, 10)]
    kernels = check_kernels(GEMMS, TARGET, graphs, cases_per_kernel=46)
    shapes = [kernel.micro.shape for kernel in kernels]
    blocks = {(each.block.pixels, each.block.packing) for each in shapes if each.block}
    assert blocks == {(pixels, packing) for pixels in (1, 2) for packing in Packing}
    assert rungs(each.epilogue for each in shapes) >= RUNGS - {Rung.FIXED_LINE}
    assert {each.shares_epilogue for each in shapes} == {bool(each.out_skip) for each in shapes} == {False, True}
    assert {(bool(each.block), each.slim.filters) for each in shapes if each.slim} >= {(1, 1), (1, 2), (0, 1), (0, 2)}
    assert {each.last_filters for each in shapes} >= {3, 4}
    assert {kernel.micro.clamp is None for kernel in kernels} == {False, True}
    assert {(kernel.windows.columns.is_listed, kernel.windows.has_edges) for kernel in kernels} == {
        (0, 0),
        (1, 0),
        (1, 1),
    }
    assert {kernel.windows.shares_columns for kernel in kernels if kernel.windows.has_edges} == {False, True}


def test_long_sequences_widen_each_row_once():
    rng, graphs = np.random.default_rng(0), []
    cases = [(1, 12, 4), (3, 5, 1), (8, 3, 2), (5, 6, 3), (1, 7, 2), (70, 2, 1), (2, 9, 6)]
    for index, (depth, taps, stride) in enumerate(2 * cases):
        window = {"kernel": (taps, 1), "strides": (stride, 1), "dilations": (1, 1)}
        window["padding"] = ((taps - 1, index % 3), (0, 0)) if index % 2 else "valid"
        choices = {"dtype": DType.INT16} if index % 5 == 3 else {"weight_zero_point": 9} if index % 5 == 1 else {}
        graphs.append(sized(rng, (8400 * stride // (19 + index), 1, depth), filters=19 + index, **window, **choices))
    windows = [kernel.windows for kernel in check_kernels(SEQUENCES, TARGET, graphs, cases_per_kernel=10)]
    assert len({(each.tile.pixels, each.columns.is_listed, each.sequence.is_padded) for each in windows}) == 8
    assert any(2 * each.chunk < each.sequence.out_height for each in windows)


class PyTorchNetwork(Network):
    """Each filter has one weight of -128, as half of PyTorch's do, and spans all 256 values."""

    def weights(self, shape, **choices):
        weights = super().weights(shape, **choices)
        data = np.maximum(weights.data, -127).reshape(shape[0], -1)
        data[np.arange(shape[0]), self.rng.integers(data.shape[1], size=shape[0])] = -128
        data[np.arange(shape[0]), data.argmax(axis=1)] = 127
        return replace(weights, data=data.reshape(shape))


def test_a_filter_is_negated_where_that_lets_it_merge():
    graphs = []
    for seed in range(12):
        net, choices = PyTorchNetwork(np.random.default_rng(seed)), SIGNED if seed % 2 else {"gain": 1}
        x = net.input((1, 6, 5, 8))
        graphs.append(net.finish(net.conv(x, 2 * (seed + 4), groups=1 + seed // 8, **PLAIN_3X3, **choices)))
    filters = [kernel.micro.arrangement for kernel in check_kernels(GEMMS, TARGET, graphs, cases_per_kernel=12)]
    negated = [each for each in filters if np.min(each.epilogue.signs) < 0]
    assert len(negated) > len(filters) / 2 and {each.packing for each in negated} == {Packing.MERGED}
    assert rungs(each.epilogue.shape for each in negated) == {Rung.LINE, Rung.FIXED_LINE, Rung.TWICE_AWAY}


@pytest.mark.parametrize(("dtype", "result"), [(DType.INT8, DType.INT16), (DType.INT16, DType.INT8)])
def test_a_matrix_product_may_change_the_type(dtype, result):
    graphs = layers(5, 60, (conv_layer, dense_layer), residual=False, dtype=dtype, result=result)
    kernels = check_kernels([*GEMMS, *DENSES], TARGET, graphs, cases_per_kernel=14)
    assert Rung.DOUBLE in rungs(each.micro.shape.epilogue for each in kernels) or result is DType.INT8


@pytest.mark.parametrize(
    ("family", "x", "weights", "op"),
    [
        (gemm, "1,5,6,7", "6,3,3,7", "conv2d"),
        (dense, "1,45", "6,45", "dense"),
        (depthwise, "1,5,6,6", "6,2,3,1", "conv2d"),
        (depthwise_3x3, "1,5,6,6", "6,3,3,1", "conv2d"),
    ],
    ids=["gemm", "dense", "depthwise", "3x3"],
)
def test_16_bit_layers_that_round_to_even_have_tiles(family, x, weights, op):
    graph = graph_of(f"""input %x: int16[{x}] {{scale=0.0011}}
        const %w: int8[{weights}] {{scale=(0.0031, 0.0047, 0.0023, 0.0052, 0.0019, 0.0037), axis=0}} = random(seed=1)
        %y = {op}(%x, %w) | requantize(scale=0.0013, dtype=int16, rounding=even)  output %y""")
    (kernel,) = check_kernels(kernels_of(family)[:1], TARGET, [graph])
    assert kernel.micro.shape.epilogue.rung is Rung.REDUCED


@pytest.mark.parametrize(("weights", "op"), [("8,1,1,8", "conv2d"), ("12,8", "dense")])
def test_bytes_give_16_bits_by_a_multiplier_over_a_quarter(weights, op):
    texts = (
        f"""input %x: int8[1,4,5,8] {{scale=0.1, zero_point=3}}
        const %w: int8[{weights}] {{scale=0.01}} = random(seed=1)
        %y = {op}(%x, %w) | requantize(scale={scale}, dtype=int16, rounding=even)  output %y"""
        for scale in (0.00731, 0.00371, 0.00037)
    )
    graphs = list(map(graph_of, texts))
    assert len(check_kernels(GEMMS[:1], TARGET, graphs)) == len(graphs)


def test_weights_with_a_zero_point_stay_bytes():
    rng, choices = np.random.default_rng(17), {"weight_zero_point": 41, "gain": 1}
    graphs = [sized(rng, (20, 23, 7), kernel=(1, 1), strides=(1, 1), filters=22, **choices)]
    graphs += [sized(rng, (length,), Network.dense, filters=9, per_channel=False, **choices) for length in (30, 64)]
    net = PyTorchNetwork(rng)
    graphs += [net.finish(net.conv(net.input((1, 4, 5, 40)), 12, **PLAIN_3X3, **choices))]
    graphs += layers(18, 4, MATRICES, residual=False, dtype=DType.INT16, channels=5, **choices)
    for zero_point in (-77, 100, -3):
        graphs += layers(zero_point + 100, 10, MATRICES, residual=False, weight_zero_point=zero_point)
    kernels = check_kernels([*OFFSET_GEMMS, OFFSET_DENSE], TARGET, graphs, cases_per_kernel=30)
    shapes = [kernel.micro.shape for kernel in kernels]
    assert {each.block.packing for each in shapes} == {Packing.MERGED, Packing.BYTES}
    for feature in ("slim", "blocks", "overlap", "out_skip", "shares_epilogue"):
        assert {bool(getattr(each, feature)) for each in shapes} == {False, True}, feature
    assert {kernel.micro.dtype for kernel in kernels} == {DType.INT8, DType.INT16}
    assert any(np.min(kernel.micro.arrangement.epilogue.signs) < 0 for kernel in kernels)


def test_halfwords_for_a_zero_point_count_as_extra_flash():
    job = job_of(sized(np.random.default_rng(19), (256,), Network.dense, filters=64, weight_zero_point=41, gain=1))
    in_bytes, in_halfwords = OFFSET_DENSE(job), DENSES[0](job)
    assert (in_bytes.extra_flash_bytes, in_halfwords.extra_flash_bytes) == (0, 256 * 64)
    assert in_bytes.emit().parameters.constants.nbytes < 1.1 * 256 * 64


def test_dense_layers_are_read_in_place():
    rng = np.random.default_rng(14)
    graphs = [sized(rng, (length,), Network.dense, DType.INT16, gain=1) for length in (4, 7, 3001, 3002)]
    graphs += layers(15, 2, (dense_layer,), weight_dtype=DType.INT4, channels=70) + layers(16, 30, (dense_layer,))
    kernels = check_kernels(DENSES, TARGET, graphs, cases_per_kernel=28)
    assert {kernel.scratch_bytes for kernel in kernels} == {0}
    assert {kernel.micro.shape.overlap for kernel in kernels} == {0, 1, 2, 3, 4, 6}
    assert {(each.is_wide, each.reads_bytes) for each in (kernel.micro.shape.block for kernel in kernels)} == {
        (0, 0),
        (1, 0),
        (0, 1),
    }


class TrainedNetwork(Network):
    """Its weights are mostly small, so that long sums of them still fit 24 bits."""

    def weights(self, shape, **choices):
        data = np.clip(self.rng.normal(0, 35, shape).round(), -127, 127).astype(np.int8)
        return replace(super().weights(shape, **choices), data=data)


def test_large_dense_layers_go_by_eight_filters():
    graphs, rng = [], np.random.default_rng(22)
    for shape, filters in (((128,), 64), ((2, 100), 88), ((44,), 192), ((56,), 152)):
        for per_channel, activation in ((False, "relu"), (False, "none"), (False, "none"), (True, None)):
            net, choices = TrainedNetwork(rng), SIGNED | {"activation": activation, "per_channel": per_channel}
            graphs.append(net.finish(net.dense(net.input((1, *shape)), filters=filters, **choices)))
    kernels = check_kernels(kernels_of(large_dense), TARGET, graphs, cases_per_kernel=len(graphs))
    shapes = [kernel.micro.shape for kernel in kernels]
    assert {each.round_blocks for each in shapes} == {1, 5, 7, 8}
    assert {(each.epilogue.rung, each.shares_epilogue) for each in shapes} >= {
        (rung, shares) for rung in (Rung.FIXED_LINE, Rung.TWICE_AWAY) for shares in (False, True)
    }
    assert any(each.epilogue.shift for each in shapes if each.epilogue.rung is Rung.TWICE_AWAY)


def test_thin_layers_on_large_images_are_unrolled():
    rng = np.random.default_rng(4)
    cases = [(1, (3, 3), 24), (3, (3, 3), 21), (8, (1, 1), 18), (13, (1, 1), 31), (32, (1, 1), 24)]
    choices = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1, "rounding": Rounding.DOUBLE}
    graphs = [
        sized(rng, (20, 22 + c % 2 * (c < 9), c), kernel=kernel, filters=filters, **choices)
        for c, kernel, filters in cases
    ]
    kernels = check_kernels(GEMMS, TARGET, graphs)
    unrolled = {(each.tile.pixels, bool(each.micro.shape.slim)) for each in kernels if each.micro.shape.blocks}
    assert len(unrolled) == 4
    assert {each.micro.shape.pairs_tiles for each in kernels} == {False, True}
    assert {bool(each.micro.shape.out_distance) for each in kernels if each.tile.pixels == 2} == {False, True}
    assert any(Layout(each.windows.columns).holds_rows for each in kernels if each.windows.has_edges)
    assert any(kernel.windows.chunk > 1 for kernel in kernels)


def test_busy_layers_have_their_own_rounds_and_a_fixed_shift():
    rng = np.random.default_rng(20)
    choices = {"kernel": (1, 1), "strides": (1, 1), "gain": 1, "activation": "relu", "rounding": Rounding.DOUBLE}
    cases = [(64, 8, {}), (128, 7, {}), (40, 10, {}), (38, 9, {"weight_dtype": DType.INT4}), (72, 10, {"groups": 2})]
    cases += [(60, 12, {"weight_zero_point": 41})]
    graphs = [sized(rng, (18, 17, depth), filters=filters, **choices, **more) for depth, filters, more in cases]
    shapes = [each.micro.shape for each in check_kernels([*GEMMS, *OFFSET_GEMMS], TARGET, graphs)]
    fixed = [each for each in shapes if each.epilogue.rung is Rung.FIXED_LINE]
    assert {each.rounds.are_two for each in fixed if each.rounds} == {False, True}
    assert {bool(each.rounds.ahead) for each in fixed if each.rounds} == {False, True}
    assert {each.block.packing for each in fixed} >= {Packing.MERGED, Packing.NIBBLES}
    assert any(each.slim for each in fixed) and any(each.last_filters < 4 for each in fixed)


def test_tall_and_deep_columns_are_looped():
    rng, choices = np.random.default_rng(11), {"filters": 5, "dilations": (1, 1), "padding": "same", **SIGNED}
    cases = [(1, 1, (31, 1)), (1, 77, (5, 1)), (4, 67, (4, 2)), (5, 6, (9, 3)), (3, 3, (1, 5))]
    graphs = [sized(rng, (9, width, depth), kernel=kernel, **choices) for width, depth, kernel in cases]
    shapes = [Layout(kernel.windows.columns) for kernel in check_kernels(GEMMS, TARGET, graphs)]
    assert {(bool(each.looped_groups), bool(each.rounds)) for each in shapes} == {(0, 0), (1, 0), (1, 1)}


def test_int16_sums_are_wide_only_where_the_range_needs_it():
    rng, choices = np.random.default_rng(12), {"dtype": DType.INT16, "gain": 1}
    long = [sized(rng, (2, 2500), Network.dense, filters=filters, **choices) for filters in (1, 6, 7)]
    long += [sized(rng, (3, 3, 200), filters=5, kernel=(5, 3), padding="same", **choices)]
    short = layers(13, 24, MATRICES, channels=13, residual=False, dtype=DType.INT16)
    kernels = check_kernels(GEMMS, TARGET, long + short, cases_per_kernel=18)
    assert {(kernel.micro.layer.patch_length > 2000, kernel.micro.arrangement.is_wide) for kernel in kernels} == {
        (0, 0),
        (1, 1),
    }
    assert {kernel.micro.shape.epilogue.is_rectified for kernel in kernels} == {False, True}


def test_depthwise_kernel_equals_the_reference():
    graphs = layers(2, 40, (depthwise_layer,))
    graphs[:0] = layers(3, 2, (depthwise_layer,), channels=6, kernel=(7, 5), gain=1)
    graphs[:0] = layers(4, 10, (depthwise_layer,), dtype=DType.INT16)
    shapes = [
        kernel.micro.shape for kernel in check_kernels(kernels_of(depthwise), TARGET, graphs, cases_per_kernel=36)
    ]
    assert rungs(each.epilogue for each in shapes) == RUNGS - {Rung.FIXED_LINE}
    assert {each.has_tiles for each in shapes} == {each.out_step > 2 for each in shapes} == {False, True}
    assert {(each.lanes, bool(each.loose_channels)) for each in shapes} == {(2, 0), (2, 1), (4, 0), (4, 1)}
    assert 35 in {each.count for each in shapes}


def test_3x3_depthwise_kernel_equals_the_reference():
    rng, choices = np.random.default_rng(5), {"kernel": (3, 3), "multiplier": 1}
    wide = partial(sized, layer=Network.depthwise, dilations=(1, 1), **choices)
    graphs = [wide(rng, (3, width, 5), strides=(1, step), gain=1) for width in (14, 15, 24, 29) for step in (1, 2)]
    graphs += [wide(rng, (3, width, 12), strides=(2, step), **SIGNED) for width in (6, 21, 48) for step in (1, 2)]
    for kind in ({"dtype": DType.INT16}, {"weight_dtype": DType.INT4}):
        graphs += [wide(rng, (4, width, 7), strides=(1, step), gain=1, **kind) for width, step in ((5, 1), (22, 2))]
    graphs += [wide(rng, (3, 4, 5), strides=(1, 1), weight_dtype=DType.INT4, activation="relu", gain=1)]
    graphs += [graph_of(FAR_APART_SCALES.replace("STEP", step)) for step in "12"]
    graphs += layers(6, 2, (depthwise_layer,), weight_zero_point=100, **choices)
    graphs += layers(7, 40, (depthwise_layer,), **choices)
    kernels = check_kernels(kernels_of(depthwise_3x3)[:1], TARGET, graphs, cases_per_kernel=38)
    shapes = [kernel.micro.shape for kernel in kernels]
    assert len({(each.is_fused, each.stride, bool(each.looped)) for each in shapes}) == 8
    assert rungs(each.epilogue for each in shapes) == RUNGS
    assert any(each.has_nibbles for each in shapes)


def test_3x3_depthwise_kernel_for_short_rows_equals_the_reference():
    rng, choices = np.random.default_rng(21), {"kernel": (3, 3), "multiplier": 1, "dilations": (1, 1), "gain": 1}
    short = partial(sized, rng, layer=Network.depthwise, activation="relu", **choices)
    graphs = [short((3, width, 5), strides=(1, 1), padding="same") for width in range(1, 7)]
    graphs += [short((4, width, 3), strides=(2, 2), padding="same") for width in (2, 9, 10, 11, 12)]
    graphs += [short((3, width, 4), strides=(1, step), padding="valid") for width, step in ((7, 1), (8, 1), (13, 2))]
    graphs += [short((32, width, 32), strides=(1, 1), padding="same") for width in (5, 6)]
    kernels = check_kernels(kernels_of(depthwise_3x3)[1:], TARGET, graphs, cases_per_kernel=len(graphs))
    assert {kernel.micro.shape.out_width for kernel in kernels} == set(range(1, 7))
    assert {kernel.micro.shape.padding < 0 for kernel in kernels} == {False, True}
    assert kernels[-1].micro.geometry.channels == 32


@pytest.mark.parametrize("kernel", kernels_of(winograd), ids=["2x2", "2x4"])
def test_winograd_equals_the_reference(kernel):
    rng = np.random.default_rng(8)
    sizes = (20, 4), (32, 4), (36, 4), (64, 4), (101, 4), (130, 4), (5, 1), (6, 6), (7, 7)
    graphs = [sized(rng, (3, 11, channels), filters=filters, **SIGNED, **PLAIN_3X3) for channels, filters in sizes]
    graphs += layers(9, 60, (conv_layer,), residual=False, groups=1, **PLAIN_3X3)
    kernels = check_kernels([kernel], TARGET, graphs, cases_per_kernel=16)
    assert rungs(each.micro.epilogue.shape for each in kernels) >= {Rung.FIXED_LINE, Rung.TWICE_AWAY}
    loops = {(each.micro.shape.chain, each.micro.shape.rounds > 0) for each in kernels}
    assert loops == {(2, False), (1, False), (1, True)}
    assert (
        len({each.windows.records.channels % 4 for each in kernels})
        == len({each.micro.layer.filters % 4 for each in kernels})
        == 4
    )


@pytest.mark.parametrize("choices", [{"strides": (2, 2)}, {"dilations": (2, 2)}, {"kernel": (3, 1)}, {"groups": 2}])
def test_winograd_refuses_other_windows(choices):
    graph = sized(np.random.default_rng(0), (8, 8, 8), filters=8, gain=1, **PLAIN_3X3 | choices)
    with pytest.raises(NotApplicableError):
        kernels_of(winograd)[0](job_of(graph))


@pytest.mark.parametrize("build", [{"cflags": "-O0"}, {"cc": "clang", "cflags": "-Os"}], ids=["O0", "clang"])
def test_other_builds(build):
    kernels = [*GEMMS, *kernels_of(depthwise), *kernels_of(depthwise_3x3), *kernels_of(winograd), *kernels_of(pool)]
    graphs = layers(10, 30, (conv_layer, depthwise_layer), residual=False, **PLAIN_3X3) + layers(1, 20, (pool_layer,))
    check_kernels(kernels, "cortex-m33", graphs, cases_per_kernel=2, **build)


def test_dot_products_equal_the_reference():
    rng = np.random.default_rng(0)
    shapes = [((32,), 1), ((36,), 2), ((3, 60), 1), ((2, 200), 2), ((384,), 1)]
    graphs = [sized(rng, shape, Network.dense, filters=n, **how) for shape, n in shapes for how in ({}, SIGNED)]
    kernels = check_kernels(kernels_of(dot), TARGET, graphs, cases_per_kernel=8)
    assert len(rungs(kernel.micro.epilogue.shape for kernel in kernels)) > 1


def test_sums_that_wrap_around_int32_are_not_added_up_in_64_bits():
    graph = graph_of("""input %x: int8[6,8] {scale=0.5}  const %w: int8[4,8] {scale=0.01} = 100
        const %b: int32[4] {scale=0.005} = -2147483000
        %y = dense(%x, %w) | bias_add(%b) | requantize(scale=0.7, rounding=even)  output %y""")
    assert_compiles_exactly(graph, TARGET)


@pytest.mark.parametrize("target", [TARGET, "cortex-m7"])
def test_depthwise_windows_along_a_row_equal_the_reference(target):
    rng, windows = np.random.default_rng(0), [(1, 5), (3, 1), (1, 8), (2, 2), (2, 4), (5, 5), (1, 15), (1, 1)]
    row = partial(sized, rng, layer=Network.depthwise, multiplier=1, gain=1)
    graphs = [
        row((5, width, channels), dtype=dtype, kernel=kernel)
        for width, channels, dtype in [(23, 3, DType.INT16), (9, 70, DType.INT8), (50, 8, DType.INT8)]
        for kernel in windows
    ]
    graphs += [row((6, 13, 4), kernel=(3, 3), strides=(1, 1), dilations=(2, 2), padding="same", weight_zero_point=9)]
    graphs += [row((7, 3, 5), kernel=(7, 7), strides=(1, 1), dilations=(1, 1), padding="same")]
    factories = kernels_of(depthwise_row, find_target(target).tuning)
    graphs = graphs if target == TARGET else graphs[::4]
    shapes = [kernel.micro.shape for kernel in check_kernels(factories, target, graphs, cases_per_kernel=len(graphs))]
    assert len(shapes) == len(graphs)
    assert {max(trips for _, trips in each.runs) > 1 for each in shapes} == {False, True}
    assert {(each.filter.stride > 1, each.filter.dilation > 1) for each in shapes} >= {(0, 0), (0, 1), (1, 0)}


@pytest.mark.parametrize("target", [TARGET, "cortex-m7"])
def test_depthwise_windows_along_time_equal_the_reference(target):
    rng, windows = np.random.default_rng(3), [(2, 1), (3, 1), (3, 2), (5, 1), (7, 3), (8, 2), (10, 1), (31, 1)]
    column = partial(sized, rng, layer=Network.depthwise, multiplier=1, dilations=(1, 1))
    graphs = [
        column((length, 1, channels), kernel=(taps, 1), strides=(stride, 1), dtype=dtype, gain=1)
        for length, channels, dtype in [(35, 7, DType.INT8), (40, 5, DType.INT16)]
        for taps, stride in windows
    ]
    graphs += [column((3, 1, 70), kernel=(5, 1), strides=(1, 1), padding="same", weight_zero_point=9, **SIGNED)]
    factories = kernels_of(depthwise_column, find_target(target).tuning)
    tiles = [kernel.micro for kernel in check_kernels(factories, target, graphs, cases_per_kernel=len(graphs))]
    assert {each.outputs for each in tiles} == {3, 4, 5, 6}
    assert {(each.filter.taps, each.filter.stride) for each in tiles} == set(windows)
    assert {each.dtype for each in tiles} == {DType.INT8, DType.INT16}


def test_a_second_product_takes_ties_away_from_zero():
    def layer(shift):
        """The biases put the sums around ties. The first channel crosses zero, so that no line is exact."""
        biases = [0, *(halves << shift for halves in (-241, -201, -3, -1, 1, 3, 267))]
        return graph_of(f"""input %x: int8[1,600,1,8] {{scale=1.0}}
            const %w: int8[8,2,1,1] {{scale=1.0}} = {[127, 126, *[1, 0] * 7]}
            const %b: int32[8] {{scale=1.0}} = {biases}
            %y = conv2d(%x, %w) | bias_add(%b) | requantize(scale={2.0 ** (shift + 1)}, zero_point=-7)  output %y""")

    kernels = check_kernels(kernels_of(depthwise_column)[:1], TARGET, list(map(layer, (1, 2, 7, 12, 13))))
    assert rungs(each.micro.epilogue.shape for each in kernels) == {Rung.TWICE_AWAY}
    assert [each.micro.epilogue.shape.takes_zero_point for each in kernels] == [False, True, True, True, False]


def test_tiles_that_are_tuned_for_the_m7_equal_the_reference():
    modules = (gemm, dense, depthwise, depthwise_3x3, winograd)
    offered = (kernels_of(module, CORTEX_M7) for module in modules)
    plain = ([each for each in own if not re.search("Offset|Sequence", name_of(each))] for own in offered)
    factories = [each for own in plain for each in own[:2]]
    graphs = layers(11, 40, (conv_layer, depthwise_layer), residual=False, **PLAIN_3X3) + layers(12, 20, (dense_layer,))
    kernels = check_kernels(factories, "cortex-m7", graphs, cases_per_kernel=6)
    rounds = [each.micro.shape.rounds for each in kernels if isinstance(each.micro, gemm.DspProduct)]
    assert {bool(each.ahead) for each in rounds} == {False, True}
