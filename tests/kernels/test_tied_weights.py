"""Unrolled steps share their weights and their code."""

import numpy as np
import pytest

import aotc
from aotc.compiler.pipeline import build
from aotc.ir import Tensor
from aotc.kernels.catalogue import kernels_of
from aotc.ops.linear import Dense
from aotc.ops.tail import BiasAdd, Requantize
from aotc.targets.armv7em import tied as armv7em
from aotc.targets.helium import tied as helium
from aotc.targets.zve32x import tied as zve32x
from tests.support.graphs import Network
from tests.support.kernel_tester import check_kernels
from tests.support.running import assert_compiles_exactly

UNITS = 48


def unrolled(steps, units=UNITS):
    rng = np.random.default_rng(0)
    net = Network(rng)
    x, weights = net.input((1, units)), net.weights((units, units))
    for step in range(steps):
        sums = net.builder.add(Dense(), x, weights)
        if step % 2:
            sums = net.builder.add(BiasAdd(), sums, Tensor.constant("bias", rng.integers(-999, 999, units, np.int32)))
        scale = float(sums.type.scales.max()) * rng.uniform(400, 900)
        x = net.builder.add(Requantize(scale=scale, zero_point=int(rng.integers(-20, 20))), sums)
    return net.finish(x)


def dense_layers():
    rng = np.random.default_rng(0)
    for rows, depth, filters in [(1, 1, 1), (1, 6, 64), (3, 16, 7), (1, 37, 33), (2, 70, 20), (1, 32, 16)] * 2:
        net = Network(rng)
        yield net.finish(net.dense(net.input((rows, depth)), filters))


@pytest.mark.parametrize(
    ("module", "core"), [(armv7em, "cortex-m4"), (helium, "cortex-m55"), (zve32x, "rv32imc-zve32x")]
)
def test_the_tiles_equal_the_reference(module, core):
    check_kernels(kernels_of(module), core, list(dense_layers()), cases_per_kernel=12)


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x"])
def test_a_further_step_costs_no_weights_and_no_function(core):
    few, many = (build(unrolled(steps), aotc.Options(target=core)).fit.emitter for steps in (16, 24))
    assert (many.memory.flash_estimate - few.memory.flash_estimate) / 8 < UNITS * UNITS / 3
    assert len({layer.function for layer in many.layers}) <= 4


@pytest.mark.parametrize("core", ["host", "cortex-m4"])
def test_layers_that_share_a_function_compute_their_own_results(core):
    built = assert_compiles_exactly(unrolled(18), core)
    assert "and 8 more like it" in built.files["net.c"] or "and 17 more like it" in built.files["net.c"]


def test_speed_may_spend_the_flash():
    lean, fast = (build(unrolled(4), aotc.Options(target="cortex-m4", optimize=goal)) for goal in ("balanced", "speed"))
    assert fast.signature.memory.constants > 4 * UNITS * UNITS > 2 * lean.signature.memory.constants
