"""Convolutions of very few channels, with neighbouring pixels taken as one."""

import itertools

import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.ir import Value
from aotc.kernels.abreast import Abreast
from aotc.kernels.one_row import OneRow
from aotc.ops.abreast import abreast, plain_convolution
from aotc.ops.linear import Conv1D, Conv2D
from aotc.ops.reference import apply
from aotc.options import Options
from tests.support.graphs import Network, random_values
from tests.support.kernel_tester import job_of
from tests.support.running import assert_compiles_exactly


def sequence(length, taps, stride, padding, channels=1, **choices):
    net = Network(np.random.default_rng(length))
    op, x = Conv1D(strides=(stride,), padding=(padding,)), net.input((1, length, channels))
    return net, net.linear(op, x, (8, taps, channels), gain=1, **choices)


def results(node, data):
    x, *constants = node.inputs
    (result,) = apply(node.op, Value(x.type, data.reshape(x.shape)), *(each.value for each in constants))
    return result.data.ravel()


def is_abreast(choice):
    return isinstance(choice.best.inner if isinstance(choice.best, OneRow) else choice.best, Abreast)


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 1), (3, 1), (2, 2), (4, 2), (6, 2)])
def test_the_joined_convolution_gives_the_same_bytes(inputs, outputs):
    tried = 0
    for taps, before, after in itertools.product((2, 5, 12), (0, 1, 4, 13), (0, 3, 14)):
        net, y = sequence(12, taps, inputs // outputs, (before, after), channels=2, weight_zero_point=taps % 5)
        if y.shape[1] % outputs == 0:
            node = job_of(net.finish(y)).node
            twin = abreast(node, plain_convolution(node), inputs, outputs)
            data = random_values(net.rng, node.inputs[0].type)
            np.testing.assert_array_equal(results(twin, data), results(node, data), str((taps, before, after)))
            tried += 1
    assert tried > 10


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4"])
def test_the_samples_of_a_long_sound_are_joined_by_the_stride(target):
    net, x = sequence(8800, 62, 8, (27, 27), weight_zero_point=7)
    graph = net.finish(net.linear(Conv1D(strides=(4,)), x, (4, 4, 8), gain=1))
    assert is_abreast(assert_compiles_exactly(graph, target).program.lowered.choices[0])


def test_a_streamed_input_keeps_its_rows():
    net, y = sequence(8800, 62, 8, (27, 27))
    (choice,) = build(net.finish(y), Options(target="cortex-m4", stream_input=True)).program.lowered.choices
    assert not is_abreast(choice)


def test_outputs_go_in_pairs_along_a_row():
    net, y = sequence(128, 16, 1, (7, 8))
    image = net.linear(Conv2D(padding=((0, 0), (15, 16))), net.input((1, 3, 90, 1)), (4, 1, 32, 1), gain=1)
    built = assert_compiles_exactly(net.finish(y, image), "cortex-m4", {"optimize": "speed"})
    assert [is_abreast(each) for each in built.program.lowered.choices] == [True, True]
