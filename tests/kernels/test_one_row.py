"""Layers of short rows that are computed as one row."""

import itertools

import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.ir import Value
from aotc.kernels.one_row import OneRow, as_one_row
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv1D
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.reduction import Mean
from aotc.ops.reference import apply
from aotc.ops.softmax import Softmax
from aotc.options import Options
from tests.support.graphs import Network
from tests.support.kernel_tester import job_of
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly


def thin_sequence(steps=30):
    net = Network(np.random.default_rng(0))
    x = net.linear(Conv1D(padding=((4, 0),), dilations=(2,)), net.input((1, steps, 3)), (8, 3, 3), gain=1)
    x = net.builder.add(MaxPool(size=(2,)), net.add(x, net.dense(x, 8, gain=1)))
    x = net.builder.add(AveragePool(size=(3,), strides=(1,), padding=((1, 1),)), x)
    mean = net.builder.add(Mean(axes=(-1,), keep_dims=True, scale=x.type.scale), x)
    return net.finish(net.builder.add(Softmax(), net.add(x, mean)))


def joined_layers(graph, **options):
    choices = build(graph, Options(target="cortex-m4", **options)).program.lowered.choices
    return {choice.best.job.stages[0].op.name for choice in choices if isinstance(choice.best, OneRow)}


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_the_results_are_those_of_the_rows(target):
    assert_compiles_exactly(thin_sequence(), target, {"optimize": "speed"})


def test_thin_layers_are_joined_for_speed():
    assert {"conv1d", "dense", "add", "max_pool"} <= joined_layers(thin_sequence(), optimize="speed")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_transposes_and_reductions_over_the_rows(target):
    graph = graph_of("""input %x: float32[1,3,40]  input %image: int8[1,12,2,6] {scale=0.1}
        %t = transpose(%x, permutation=(0, 2, 1))  %q = quantize(%t, scale=0.02, zero_point=3)
        input %steps: int8[1,30,12] {scale=0.1}  %mean = mean(%steps, axes=(1), scale=0.0137)
        %greatest = reduce_max(%image, axes=(1, 2), keep_dims=true)  output %q  output %mean  output %greatest""")
    choices = assert_compiles_exactly(graph, target, {"optimize": "speed"}).program.lowered.choices
    assert [(type(each.best), each.is_tuned) for each in choices] == [(OneRow, True)] * 3


@pytest.mark.parametrize("shape", [(1, 3, 3), (1, 3, 3, 3), (1, 3, 1, 3), (1, 3, 3, 3, 3)])
def test_every_reduction_means_the_same_as_one_row(shape):
    data, joined = np.random.default_rng(0).integers(-128, 128, shape, np.int8), 0
    every_axes = (axes for count in range(len(shape)) for axes in itertools.combinations(range(len(shape)), count + 1))
    for axes, keep_dims in itertools.product(every_axes, (False, True)):
        graph = graph_of(f"""input %x: int8[{", ".join(map(str, shape))}]
            %y = reduce_max(%x, axes=({", ".join(map(str, axes))}), keep_dims={str(keep_dims).lower()})  output %y""")
        if twin := as_one_row(job_of(graph)):
            (x,) = twin.node.inputs
            (got,) = apply(twin.node.op, Value(x.type, data.reshape(x.shape)))
            np.testing.assert_array_equal(got.data.ravel(), data.max(axes).ravel(), str((axes, keep_dims)))
            joined += 1
    assert joined


def test_streamed_and_long_sequences_keep_their_rows():
    assert not joined_layers(thin_sequence(), optimize="speed", stream_input=True)
    assert not joined_layers(thin_sequence(6000), optimize="speed")


def test_a_long_sequence_that_is_whole_is_copied_in_runs():
    net = Network(np.random.default_rng(2))
    x = net.linear(Conv1D(padding=((4, 4),), strides=(2,)), net.input((1, 2801, 3)), (7, 9, 3), gain=1)
    for multiplier in 1, 2, 4:
        filters = (multiplier * x.shape[-1], 3, 1)
        x = net.linear(Conv1D(padding=((1, 1),), strides=(multiplier,)), x, filters, gain=1)
    choices = assert_compiles_exactly(net.finish(x), "cortex-m55", {"optimize": "speed"}).program.lowered.choices
    assert all(each.best.name.endswith("on Sequence") for each in choices)


def test_the_estimate_knows_which_sequences_are_copied_in_runs():
    def kernel(**options):
        net = Network(np.random.default_rng(2))
        graph = net.finish(net.linear(Conv1D(strides=(4,)), net.input((1, 8269, 1)), (8, 80, 1), gain=1))
        (choice,) = build(graph, Options(target="cortex-m55", **options)).program.lowered.choices
        assert choice.best.name.endswith("on Sequence")
        return choice.best

    given, streamed = kernel(), kernel(stream_input=True)
    assert given.cycles(2048) == streamed.cycles(2048) == pytest.approx(64 * given.cycles(32), rel=0.02)
    assert streamed.cycles(32) > 2 * given.cycles(32)


@pytest.mark.parametrize("target", ["host", "cortex-m55"])
def test_narrow_images_and_few_channels(target):
    net = Network(np.random.default_rng(1))
    same = {"dilations": (1, 1), "padding": "same", "gain": 1}
    x = net.conv(net.input((1, 40, 3, 1)), 3, (4, 3), (1, 1), weight_zero_point=9, **same)
    padding = ((1, 2), (0, 0))
    pool = AveragePool(size=(3, 3), strides=(2, 1), padding=padding, counted_padding=padding, rounding=Rounding.EVEN)
    x = net.depthwise(net.builder.add(pool, x), 1, kernel=(5, 1), strides=(1, 1), **same)
    assert_compiles_exactly(graph := net.finish(x), target, {"optimize": "speed"})
    first, *_, last = choices = build(graph, Options(target="cortex-m55", optimize="speed")).program.lowered.choices
    assert all(isinstance(each.best, OneRow) for each in choices)
    assert first.node.output.shape == (1, 40, 1, 9)
    assert last.best.inner.job.joins_groups
