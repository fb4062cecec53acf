"""`balanced` beats neither `speed` nor `ram` at their own measures."""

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


@pytest.mark.parametrize("seed", range(100 if is_soaking() else 10))
def test_ram_takes_no_more_ram_than_balanced_or_speed(seed):
    ram = {goal: built.signature.memory.ram for goal, built in builds(seed, ["ram", "balanced", "speed"]).items()}
    assert ram["ram"] == min(ram.values())


@pytest.mark.parametrize("seed", range(50 if is_soaking() else 5))
def test_speed_is_at_most_two_percent_slower_than_balanced(seed):
    def cycles(built):
        require_tools_for(built.target)
        return meter(built.files, interface_of(built), built.graph, built.options, stepped=False).profile.cycles

    speed, balanced = builds(seed, ["speed", "balanced"]).values()
    assert speed.signature.build_id == balanced.signature.build_id or cycles(speed) <= 1.02 * cycles(balanced)
