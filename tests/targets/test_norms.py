"""The tiles for softmax and standardization, and their portable twins."""

import itertools
from unittest import mock

import numpy as np
import pytest

from aotc.ir import DType, Quant, TensorType, Value
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.portable import softmax, standardize
from aotc.ops.fixed_point import Rounding
from aotc.ops.softmax import Softmax
from aotc.ops.standardization import Standardize
from aotc.targets.armv7em import norms as dsp
from aotc.targets.helium import norms as helium
from aotc.targets.rv32im import norms as scalar
from tests.support import running
from tests.support.graphs import Network, random_values
from tests.support.kernel_tester import check_kernels
from tests.support.passes import graph_of

DEPTHS = (1, 3, 4, 10, 49, 4095)
KERNELS = {
    "cortex-m4": kernels_of(dsp),
    "cortex-m55": kernels_of(helium),
    "rv32imc": kernels_of(scalar),
    "cortex-m0plus": [softmax.Normalize, standardize.Standardizing],  # which multiplies by halves
    "host": [softmax.Normalize, standardize.Standardizing],
}


def layer(op, depth, scale=None):
    net = Network(np.random.default_rng(depth))
    quant = Quant.per_tensor(scale or net.pick(0.003, 0.05, 0.11, 0.9), net.zero_point())
    x = net.builder.input("x", TensorType((1, 2, max(2, 300 // depth), depth), DType.INT8, quant))
    return net.finish(net.builder.add(op, x))


def of_every_spread(rng, graph):
    """Some vectors are flat, and some have their greatest value more than once."""
    inputs = [random_values(rng, x.type) for x in graph.inputs]
    return [x >> rng.integers(0, 9, (*x.shape[:-1], 1)).astype(np.int8) for x in inputs]


def check(kernel, target, graphs):
    with mock.patch.object(running, "random_inputs", of_every_spread):
        assert len(check_kernels([kernel], target, graphs, len(graphs))) == len(graphs)


@pytest.mark.parametrize("target", KERNELS)
def test_softmax(target):
    outputs = [(1 / 255, -128), (1 / 256, -128), (1 / 1777, -128), (0.0123, 5)]
    even = [Softmax(rounding=Rounding.EVEN, scale=scale, zero_point=zero) for scale, zero in outputs]
    graphs = [layer(op, depth) for index, depth in enumerate(DEPTHS) for op in (Softmax(), even[index % len(even)])]
    if target == "rv32imc":
        graphs[-2] = layer(Softmax(), 511)  # the deepest that it takes with double rounding
    check(KERNELS[target][0], target, graphs + layers_whose_shares_are_ties())


def test_softmax_of_int16():
    graphs = [
        graph_of(f"""input %x: int16[1,2,{max(2, 99 // depth)},{depth}] {{scale={scale}}}
            %y = softmax(%x, dtype=int16)  output %y""")
        for depth, scale in zip(DEPTHS * 2, itertools.cycle((1e-4, 0.013, 3e-6, 1.9, 6.1e-4)))
    ]
    check(KERNELS["cortex-m55"][2], "cortex-m55", graphs)


def layers_whose_shares_are_ties():
    """One goes down to an even number, and the other up."""
    graphs = []
    for steps, half in (253, 126), (255, 128):
        op = Softmax(rounding=Rounding.EVEN, scale=1 / steps, zero_point=-128)
        graphs += [layer(op, depth, scale=30.0) for depth in (2, 5)]
        flat = Value(graphs[-2].inputs[0].type.with_shape((2,)), np.zeros(2, np.int8))
        assert op.evaluate(flat).tolist() == [half - 128] * 2
    return graphs


@pytest.mark.parametrize("target", KERNELS)
def test_standardization(target):
    epsilons = (0.0, 1e-5, 0.5)
    graphs = [
        layer(Standardize(axes=(3,), epsilon=epsilons[index % 3], centered=centered), depth)
        for index, depth in enumerate(DEPTHS)
        for centered in (True, False)
    ]
    check(KERNELS[target][1], target, [*graphs, layer(Standardize(axes=(2, 3)), 7)])


@pytest.mark.parametrize("target", KERNELS)
def test_standardized_ties_go_to_even(target):
    """With this epsilon, two values that are 128 steps apart give 16300.5 and its negation."""
    graph = layer(Standardize(axes=(3,), epsilon=43081 / 1024), 2, scale=1.0)
    apart = np.array([64, -64], np.int8)
    assert (
        graph.nodes[0].op.evaluate(Value(graph.inputs[0].type, np.resize(apart, graph.inputs[0].shape))).max() == 16300
    )
    with mock.patch.object(running, "random_inputs", lambda _, each: [np.resize(apart, x.shape) for x in each.inputs]):
        check_kernels([KERNELS[target][1]], target, [graph])
