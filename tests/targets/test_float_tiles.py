"""The float tiles of every unit, in QEMU."""

import numpy as np
import pytest

from aotc.asm.tuning.cortex import CORTEX_M7
from aotc.compiler.pipeline import build
from aotc.ir import DType
from aotc.kernels.catalogue import kernels_in, name_of
from aotc.kernels.windows import WindowTile
from aotc.ops.pool import AveragePool
from aotc.ops.reference import evaluate
from aotc.options import Options
from tests.support.graphs import Network, conv_layer, dense_layer, depthwise_layer, layers, pool_layer
from tests.support.kernel_tester import check_kernels
from tests.support.running import run_emitted

UNITS = [("vfp", "cortex-m4"), ("helium_float", "cortex-m55"), ("rv32f", "rv32imafc")]


def whole_average_layer(rng):
    net = Network(rng)
    x, op = (
        net.input((1, 7, 9, net.pick(3, 8, 13)), DType.FLOAT32),
        AveragePool(size=net.pick((2, 2), (3, 4)), strides=(2, 1)),
    )
    return net.finish(net.activate(net.builder.add(op, x)))


@pytest.mark.parametrize(("package", "core"), UNITS)
def test_tiles_are_within_the_bound_of_the_reference(package, core):
    graphs = layers(
        1, 150, (conv_layer, conv_layer, depthwise_layer, dense_layer, pool_layer, pool_layer), dtype=DType.FLOAT32
    )
    graphs = [*layers(1, 3, [whole_average_layer]), *graphs]
    tiles = [each for each in kernels_in(f"aotc.targets.{package}") if isinstance(each.keywords["tile"], WindowTile)]
    ran = check_kernels(tiles, core, graphs, 18)  # the other families have tests of their own
    pools = [kernel for kernel in ran if kernel.name.startswith("FloatPool")]
    blocks = [kernel.micro.blocks for kernel in ran]
    assert {(bool(each.filters), bool(each.last)) for each in blocks} == {(True, True), (True, False), (False, True)}
    assert {(each.has_low, each.has_high) for each in blocks} >= {(False, False), (True, False), (True, True)}
    assert {bool(kernel.micro.rounds) for kernel in ran if kernel not in pools} == {False, True}
    assert {(each.micro.layer.op.is_average, each.micro.is_cut) for each in pools} == {(0, 0), (1, 0), (1, 1)}


def test_the_m7_fuses_its_products():
    graphs = layers(1, 30, (conv_layer, depthwise_layer), dtype=DType.FLOAT32)
    tiles = [each for each in kernels_in("aotc.targets.vfp", CORTEX_M7) if "Pool" not in name_of(each)]
    for kernel in check_kernels(tiles, "cortex-m7", graphs, 3):
        assert "vfma.f32" in {each.opcode.mnemonic for each in kernel.micro.routine.instructions}


@pytest.mark.parametrize(("package", "core"), UNITS)
def test_a_clamp_lets_no_nan_pass_for_a_number(package, core):
    net = Network(np.random.default_rng(0))
    graph = net.finish(net.dense(net.input((2, 3), DType.FLOAT32), 5, activation="clamp"))
    built, x = build(graph, Options(target=core)), np.array([[1, np.nan, 2], [1, 0, 2]], np.float32)
    assert {choice.best.instruction_set for choice in built.program.lowered.choices} == {package}
    got = np.frombuffer(run_emitted(built.fit.emitter, [[x]]).outputs[0][0], np.float32)
    assert np.isnan(got).tolist() == np.isnan(evaluate(graph, [x])[0]).ravel().tolist() == [True] * 5 + [False] * 5
