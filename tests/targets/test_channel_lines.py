"""Functions of one element for each channel as lines, and floats to int8."""

from unittest import mock

import numpy as np
import pytest

from aotc.ir import DType, Quant
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.elementwise.portable.lines import ChannelLines
from aotc.kernels.selection import applicable
from aotc.ops.binary import Add, Affine, Mul, Prelu, Sub
from aotc.ops.conversion import Quantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.fused import fuse
from aotc.ops.movement import Transpose
from aotc.ops.tail import Requantize
from aotc.targets.armv7em import lines as dsp_lines
from aotc.targets.armv7em import quantize as dsp_quantize
from aotc.targets.helium import lines as helium_lines
from aotc.targets.helium import quantize as helium_quantize
from aotc.targets.rv32im import lines as scalar_lines
from aotc.targets.zve32x import lines as vector_lines
from tests.support import running
from tests.support.binary_layers import with_constant
from tests.support.graphs import Network, layers, random_values
from tests.support.kernel_tester import check_kernels, job_of

LINES = {
    "cortex-m4": kernels_of(dsp_lines),
    "cortex-m55": kernels_of(helium_lines),
    "rv32imc": kernels_of(scalar_lines),
    "rv32imc-zve32x": kernels_of(vector_lines),
    "host": [ChannelLines],
}


def channel_layer(rng):
    net = Network(rng)
    x = net.input((1, 3, net.pick(2, 4, 12, 28), net.pick(2, 3, 8, 10)))
    shape = net.pick(x.shape[3:], x.shape[3:], (3, 1, 1), (3, 1, x.shape[3]), (x.shape[2], 1))
    for kind in net.pick([Affine], [Prelu], [Mul], [Mul, Add], [Sub, Mul], [Prelu, Add], [Affine, Prelu]):
        x = with_constant(net, x, kind, shape)
    return net.finish(net.activate(x))


def wide_layer(rng):
    net = Network(rng)
    x = net.input((1, 3, net.pick(4, 12), net.pick(3, 8)), DType.INT16)
    output = Quant.per_tensor(x.type.scale * net.pick(128, *rng.uniform(3, 200, 4)), net.zero_point())
    if net.pick(True, False):
        op = Requantize(scale=output.scale, zero_point=output.zero_point, rounding=Rounding.EVEN)
        return net.finish(net.activate(net.builder.add(op, x)))
    return net.finish(net.activate(with_constant(net, x, Affine, x.shape[3:])))


@pytest.mark.parametrize("target", LINES)
def test_lines(target):
    found = [
        each.lines if target == "host" else each.micro.lines
        for each in check_kernels(
            LINES[target], target, [*layers(1, 10, [wide_layer]), *layers(0, 40, [channel_layer])], 40
        )
    ]
    bends = {tuple(form.bend is not None for form in each.forms) for each in found}
    assert bends == {(False,), (True,), (False, False), (True, False), (False, True)}
    assert {each.differs_by_row for each in found} == {each.forms[0].is_wide for each in found} == {False, True}


def test_a_real_line_always_has_one_in_integers():
    for seed in range(10):
        net = Network(np.random.default_rng(seed))
        job = job_of(net.finish(with_constant(net, net.input((1, 2, 2, 64)), Affine, (64,))))
        assert any(applicable([ChannelLines], job))


def quantizing_layer(rng):
    net = Network(rng)
    x = net.input((1, net.pick(1, 3, 4), net.pick(3, 5), net.pick(11, 16, 37)), DType.FLOAT32)
    nodes = [net.builder.add_node(Transpose(permutation=(0, 2, 3, 1)), [x])] if net.pick(True, False) else []
    op = Quantize(
        scale=net.pick(2.0**-6, 1 / 255, 3e-20, 7e11, rng.uniform(0.001, 2)),
        zero_point=net.zero_point(),
        rounding=net.pick(Rounding.DOUBLE, Rounding.EVEN),
        by_reciprocal=net.pick(True, False),
    )
    nodes.append(net.builder.add_node(op, [nodes[0].output if nodes else x]))
    del net.builder.nodes[:]
    return net.finish(net.builder.append(fuse(nodes)).output)


def floats_near_ties(rng, graph):
    """For any scale that a layer has, with every special value and any bits at all."""
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-40, 3e38, -3e38], np.float32)
    scales = iter(
        stage.scale
        for node in graph.nodes
        for stage in getattr(node.op, "stages", [node.op])
        if type(stage) is Quantize
    )

    def floats(shape):
        ties = (rng.integers(-600, 600, shape) / 2 * next(scales)).astype(np.float32).view(np.int32)
        bits = [
            ties + rng.integers(-2, 3, shape),
            rng.choice(special, shape).view(np.int32),
            rng.integers(0, 2**32, shape),
        ]
        return np.choose(rng.choice(3, shape, p=[0.8, 0.1, 0.1]), bits).astype(np.int32).view(np.float32)

    return [random_values(rng, x.type) if x.type.quant or x.name == "guards" else floats(x.shape) for x in graph.inputs]


@pytest.mark.parametrize(("target", "module"), [("cortex-m4", dsp_quantize), ("cortex-m55", helium_quantize)])
def test_quantizing(target, module):
    with mock.patch.object(running, "random_inputs", floats_near_ties):
        kernels = check_kernels(kernels_of(module), target, layers(0, 16, [quantizing_layer]), 16)
    assert {(each.micro.is_transposed, each.micro.planes.channels > 1) for each in kernels} >= {
        (False, False),
        (True, True),
    }
