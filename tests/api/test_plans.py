"""Generated networks through every pass and every kind of plan, in an arena of exactly the stated size."""

import numpy as np
import pytest

from aotc import BudgetError, InputError, Options
from aotc.compiler.pipeline import build
from aotc.ir import DType, Quant, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Dense
from tests.support.graphs import Network, branching_network
from tests.support.running import assert_compiles_exactly

PLANS = [
    {},
    {"optimize": "ram"},
    {"optimize": "speed"},
    {"optimize": "ram", "stream_input": True},
    {"optimize": "size", "keep_input": True},
    {"stream_input": True},
]
CORES = ["cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m7", "cortex-m33", "cortex-m55", "cortex-m85"]
CORES += ["rv32imc", "rv32imac", "rv32imc-zve32x"]


def network(seed):
    return branching_network(np.random.default_rng(seed), dead_share=0.3 * (seed % 3 == 0))


@pytest.mark.parametrize("seed", range(18))
def test_every_plan_is_exact_under_the_sanitizers(seed):
    assert_compiles_exactly(network(seed), options=PLANS[seed % len(PLANS)])


@pytest.mark.parametrize("index", range(len(CORES)), ids=CORES)
def test_every_core_is_exact(index):
    assert_compiles_exactly(network(100 + index), CORES[index], PLANS[index % len(PLANS)])


@pytest.fixture(scope="module")
def hourglass():
    """A small input and output, and wide tensors between them."""
    net = Network(np.random.default_rng(5))
    same = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1, "activation": "none"}
    x = net.conv(net.input((1, 24, 12, 3)), 32, (3, 3), **same)
    x = net.conv(net.depthwise(x, 1, kernel=(3, 3), **same), 32, (1, 1), **same)
    return net.finish(net.pool(x, is_global=True))


def built(graph, **options):
    return build(graph, Options(target="cortex-m4", **options))


def test_the_goals_order_the_plans(hourglass):
    ram, balanced, speed = (built(hourglass, optimize=goal) for goal in ("ram", "balanced", "speed"))
    assert ram.signature.memory.ram <= balanced.signature.memory.ram < speed.signature.memory.ram
    assert ram.program.plan.cycles >= balanced.program.plan.cycles > speed.program.plan.cycles
    assert ram.signature.memory.arena < 24 * 12 * 32 // 2


def test_a_ram_limit_is_met_and_its_cost_is_told(hourglass):
    result = assert_compiles_exactly(hourglass, "cortex-m4", {"ram_limit": "6K"})
    assert result.signature.memory.ram <= 6 * 1024
    assert result.fit.slowdown > 0
    assert f"{result.fit.slowdown:.1%} more cycles" in result.notes[-1]


def test_a_refusal_gives_the_least_ram_that_does_fit(hourglass):
    with pytest.raises(BudgetError, match=r"The peak is in layer '(conv2d|pool)_\d+'") as refusal:
        built(hourglass, ram_limit=1000)
    least = int(str(refusal.value).split("can run in is ")[1].split(":")[0].replace(",", ""))
    assert built(hourglass, ram_limit=least).signature.memory.ram == least
    with pytest.raises(BudgetError):
        built(hourglass, ram_limit=least - 1)


def test_a_flash_limit_is_met_or_refused_with_the_largest_layers(hourglass):
    roomy = built(hourglass).signature.memory.flash_estimate
    assert built(hourglass, flash_limit=roomy - 1).signature.memory.flash_estimate < roomy
    with pytest.raises(BudgetError, match=r"The largest layers are 'conv2d_\d+' \(1,\d\d\d\)"):
        built(hourglass, flash_limit="2K")


@pytest.fixture(scope="module")
def mostly_weights():
    net = Network(np.random.default_rng(2))
    x, values = net.input((1, 256)), net.rng.integers(-127, 128, (256, 256)).astype(np.int8)
    weights = Tensor.constant("weights", values, Quant.per_tensor(0.01, 0))
    return net.finish(net.tail(net.builder.add(Dense(), x, weights), x, weights, "none", Rounding.DOUBLE, gain=1))


def has_tiles(result):
    return any(choice.is_tuned for choice in result.program.lowered.walk())


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4"])
def test_size_keeps_tiles_that_are_a_small_share_of_the_flash(target, mostly_weights):
    assert has_tiles(build(mostly_weights, Options(target=target, optimize="size")))


def test_size_takes_portable_c_where_tiles_are_a_large_share_of_the_flash(hourglass):
    assert not has_tiles(built(hourglass, optimize="size"))


@pytest.mark.parametrize("goal", ["balanced", "size"])
def test_a_flash_limit_reaches_below_size(goal, mostly_weights):
    graph = mostly_weights
    usual = built(graph, optimize="size").signature.memory.flash_estimate
    assert has_tiles(built(graph, optimize=goal, flash_limit=usual))
    tight = built(graph, optimize=goal, flash_limit=usual - 1)
    least = tight.signature.memory.flash_estimate
    assert least < usual and not has_tiles(tight)
    with pytest.raises(BudgetError, match=f"The least that it can take is about {least:,}"):
        built(graph, optimize=goal, flash_limit=least - 1)


def test_streaming_needs_a_single_input_that_is_not_kept(hourglass):
    with pytest.raises(InputError, match="--keep-input"):
        built(hourglass, stream_input=True, keep_input=True)


def test_the_notes_say_what_pruning_saved():
    removed, unpruned = built(branching_network(np.random.default_rng(3), dead_share=0.7)).notes
    assert removed.startswith("Removed") and "Unpruned, the model takes" in unpruned


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT4], ids=str)
@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x"])
def test_the_goal_chooses_how_to_store_weights_that_fit_4_bits(target, dtype):
    net = Network(np.random.default_rng(2))
    x, values = net.input((1, 256)), net.rng.integers(-8, 8, (32, 256)).astype(np.int8)
    weights = Tensor.constant("weights", values, Quant.per_tensor(0.01, 0), dtype)
    graph = net.finish(net.tail(net.builder.add(Dense(), x, weights), x, weights, "none", Rounding.DOUBLE, gain=1))
    speed, size = (assert_compiles_exactly(graph, target, {"optimize": goal}) for goal in ("speed", "size"))
    ram = build(graph, Options(target=target, optimize="ram"))
    assert max(size.signature.memory.constants, ram.signature.memory.constants) < 0.6 * values.size
    assert speed.signature.memory.constants >= values.size
    assert speed.fit.emitter.program.plan.cycles < ram.fit.emitter.program.plan.cycles
