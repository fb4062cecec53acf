"""No goal is beaten by another at its own measure."""

import numpy as np
import pytest

from aotc import Options
from aotc.api.devices import interface_of
from aotc.compiler.pipeline import build
from bench.metering import meter
from bench.workloads import CORES
from tests.support.differential.networks import random_network
from tests.support.fuzz import is_soaking
from tests.support.handwritten import require_tools_for

pytestmark = pytest.mark.soak


def builds(seed, goals):
    graph, core = random_network(np.random.default_rng(seed), linear_share=0.9), CORES[seed % len(CORES)]
    return {goal: build(graph, Options(target=core, optimize=goal)) for goal in goals}


@pytest.mark.parametrize("seed", range(100) if is_soaking() else [1, 2, 3, 8, 16, 22, 25, 38])
def test_ram_takes_the_least_ram_and_size_the_least_flash(seed):
    built = builds(seed, ["ram", "size", "balanced", "speed"])
    memory = {goal: each.fit.emitter.memory for goal, each in built.items()}
    assert memory["ram"].ram == min(each.ram for each in memory.values())
    assert memory["size"].flash_estimate == min(each.flash_estimate for each in memory.values())


@pytest.mark.parametrize("seed", range(50) if is_soaking() else [8, 38])
def test_limits_at_what_ram_and_size_take_can_be_met(seed):
    ram, size = builds(seed, ["ram", "size"]).values()
    ram_bytes, flash_bytes = ram.fit.emitter.memory.ram, size.fit.emitter.memory.flash_estimate
    assert build(ram.graph, Options(target=ram.target.name, ram_limit=ram_bytes)).fit.emitter.memory.ram <= ram_bytes
    limited = build(size.graph, Options(target=size.target.name, flash_limit=flash_bytes))
    assert limited.fit.emitter.memory.flash_estimate == flash_bytes


@pytest.mark.parametrize("seed", range(50 if is_soaking() else 5))
def test_speed_is_at_most_two_percent_slower_than_balanced(seed):
    def cycles(built):
        require_tools_for(built.target)
        return meter(built.files, interface_of(built), built.graph, built.options, stepped=False).profile.cycles

    speed, balanced = builds(seed, ["speed", "balanced"]).values()
    assert speed.signature.build_id == balanced.signature.build_id or cycles(speed) <= 1.02 * cycles(balanced)
