from dataclasses import replace

import numpy as np
import pytest

from aotc.plan import Footprint, InvalidPlanError, Planner, Route, Waits, check_plan
from tests.plan.test_planner import ROWS, chain

LINE = 8


def replayed_share(own, other, cache_bytes, ways, gap):
    """Of the first run's lines in the second of two laps, through a real least-recently-used cache."""
    sets = [[] for _ in range(cache_bytes // LINE // ways)]
    for _ in range(2):
        missed = 0
        for line in (*range(own // LINE), *range((own + gap) // LINE, (own + gap + other) // LINE)):
            held = sets[line % len(sets)]
            missed += line not in held and line < own // LINE
            held[:] = [line, *(each for each in held if each != line)][:ways]
    return missed * LINE / own


@pytest.mark.parametrize("ways", [1, 2, 8, 32])
@pytest.mark.parametrize(("own", "other"), [(256, 0), (280, 0), (344, 0), (640, 0), (200, 40), (240, 72), (96, 176)])
def test_the_share_that_misses_is_that_of_a_real_cache_over_all_layouts(ways, own, other):
    replayed = np.mean([replayed_share(own, other, 256, ways, gap) for gap in range(0, 256, LINE)])
    assert Route(1, 256, ways).missed_share(own, other) == pytest.approx(replayed)


def weighted(weight_bytes, cache_bytes, spare_ram_bytes=0):
    problem, route = chain([4, 512, 512, 512, 4]), Route(4, cache_bytes, 8)
    layers = [
        replace(x, footprint=Footprint({}, {x.name: weight_bytes}, sweeps=8 * ROWS, stageable=x.name))
        for x in problem.layers
    ]
    return replace(problem, layers=layers, waits=Waits(route, route, True, spare_ram_bytes=spare_ram_bytes))


def test_layers_take_turns_only_while_their_weights_share_the_cache():
    light, heavy = (Planner(weighted(nbytes, 8192)).balanced() for nbytes in (1024, 7000))
    assert [len(each) for each in light.visits] == [4]
    assert max(map(len, heavy.visits)) < 4
    assert light.arena_bytes < heavy.arena_bytes


def test_weights_that_overflow_the_cache_are_staged_where_there_is_room():
    problem = weighted(2048, 128, spare_ram_bytes=1 << 20)
    planner = Planner(problem)
    fastest, smallest = planner.fastest(), planner.smallest()
    assert fastest.staged == {0, 1, 2, 3}
    assert fastest.cycles < Planner(weighted(2048, 128)).fastest().cycles / 2
    assert len(smallest.staged) < 4
    with pytest.raises((InvalidPlanError, KeyError)):
        check_plan(problem, replace(smallest, staged=fastest.staged))


def test_nothing_is_staged_beyond_the_spare_ram():
    assert not Planner(weighted(2048, 128, spare_ram_bytes=4096)).fastest().staged


def test_a_layer_in_a_loop_pays_for_its_first_misses_once():
    route, footprint = Route(4, 8192, 8), Footprint({"tile": 1000}, {"weights": 4000}, cycles=500)
    assert Waits(route, route, True).hoped_cycles(footprint, 0, runs=100) == 500 + 4 * 5000 / 100
