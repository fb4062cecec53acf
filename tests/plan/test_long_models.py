"""The planner's work is counted, not timed."""

from unittest import mock

import numpy as np
import pytest

from aotc.plan import Access, Buffer, Layer, Planner, Problem, Step, packing
from aotc.plan.interleave import Bands, Interleaver


def window(buffer, rows, before=0, stride=1):
    ends = np.minimum((np.arange(rows) + 1) * stride, buffer.rows)
    return Access(buffer, np.maximum(ends - stride - before, 0), ends)


def layer(reads, output, **fields):
    return Layer(output.name, output.rows, tuple(reads), (window(output, output.rows),), lambda n: 2000 * n, **fields)


def funnel(rows):
    """Wide inner buffers between a narrow input and output, so that all layers run together."""
    x = Buffer("x", rows, 1, is_contiguous=True, is_given=True)
    a, b = Buffer("a", rows, 16), Buffer("b", rows // 4, 64)
    y = Buffer("y", rows // 16, 4, is_contiguous=True, is_kept=True)
    layers = [
        layer([window(x, rows, 8)], a, scratch_bytes=100),
        layer([window(a, b.rows, 3, stride=4)], b, scratch_bytes=40),
        layer([window(b, y.rows, 1, stride=4)], y),
    ]
    return Problem([x, a, b, y], layers)


def tower(rows, depth=12):
    """Equal buffers, of which one must be whole at a time."""
    buffers = [Buffer(f"t{i}", rows, 16, is_contiguous=i == depth, is_kept=i == depth) for i in range(depth + 1)]
    layers = [layer([window(buffers[i], rows, 16)], buffers[i + 1], lead=4) for i in range(depth)]
    return Problem(buffers, [layer([], buffers[0]), *layers])


def pairs_weighed(make_plan):
    """Of blocks that are alive together, and of the pieces of those."""
    counts = []

    def counting(function):
        def counted(*arguments):
            result = function(*arguments)
            counts.append(len(result[0]))
            return result

        return mock.patch.object(packing, function.__name__, counted)

    with counting(packing._overlapping_pairs), counting(packing._meetings):
        make_plan()
    return sum(counts)


@pytest.mark.parametrize(("make", "goal"), [(funnel, Planner.balanced), (tower, Planner.fastest)])
def test_packing_weighs_pairs_in_proportion_to_the_rows_at_most(make, goal):
    short, long = (pairs_weighed(lambda rows=rows: goal(Planner(make(rows)))) for rows in (1280, 5120))
    assert 0 < long <= 4 * short


def test_a_stream_takes_a_few_slots_however_long_it_is():
    problem = funnel(4096)
    plan = Planner(problem).balanced()
    assert plan.arena_bytes < 1.1 * plan.live_bytes < 2 * 4096
    assert all(len(np.unique(plan.row_offsets[buffer])) < 128 for buffer in problem.buffers[1:3])


def test_buffers_that_follow_each_other_share_a_ring_and_do_not_drift():
    plan = Planner(tower(1000)).fastest()
    assert plan.arena_bytes == plan.live_bytes == (1000 + 16 + 4 + 1) * 16


def random_problem(rng, lengths):
    """Layers read any earlier buffers, so some feed several and some feed none."""
    rows = int(rng.choice(lengths))
    buffers, layers = [Buffer("x", rows, 3, is_contiguous=True, is_given=True)], []
    for index in range(depth := int(rng.integers(2, 7))):
        sources = list(dict.fromkeys([buffers[-1 if rng.random() < 0.8 else 0], *rng.choice(buffers, rng.integers(2))]))
        rows = -(-min(each.rows for each in sources) // int(rng.choice([1, 1, 1, 2, 3])))
        is_last = index == depth - 1
        output = Buffer(f"t{index}", rows, int(rng.choice([3, 16, 16, 40])), is_contiguous=is_last, is_kept=is_last)
        reads = [window(each, rows, int(rng.choice([0, 2, 30])), each.rows // rows) for each in sources]
        fields = {"lead": rng.choice([None, 0, 2]), "scratch_bytes": 24 * int(rng.integers(2))}
        layers.append(layer(reads, output, row_multiple=int(rng.integers(1, 4)), **fields))
        buffers.append(output)
    return Problem(buffers, layers)


@pytest.mark.parametrize("seed", range(8))
def test_the_checker_passes_every_plan_of_a_long_problem(seed):
    with mock.patch.object(packing, "_MAX_ATTEMPTS", 2):
        planner = Planner(random_problem(np.random.default_rng(seed), [300, 777]))
        plans = planner.balanced(), planner.fastest()
    assert all(plan.live_bytes <= plan.arena_bytes for plan in plans)


def steps_on_demand(problem, heights):
    """What interleaving means, one step at a time."""
    layers, steps = problem.layers, []
    done, writers = [0] * len(layers), {each.writes[0].buffer: index for index, each in enumerate(layers)}

    def advance(index, goal):
        rows, band = layers[index].rows, heights[index]
        while (first := done[index]) < goal:
            height = band if first or band >= rows else (goal - 1) % band + 1
            end = min(first + height + -height % layers[index].row_multiple, rows)
            for read in layers[index].reads:
                if read.buffer in writers:
                    advance(writers[read.buffer], read.buffer.rows if end == rows else read.end[end - 1])
            steps.append(Step(index, first, end))
            done[index] = end

    unread = [i for buffer, i in writers.items() if not problem.readers[buffer]]
    while done[-1] < layers[-1].rows:
        advance(len(layers) - 1, min(done[-1] + heights[-1], layers[-1].rows))
        for index in unread[:-1]:
            advance(index, layers[index].rows * done[-1] // layers[-1].rows)
    return steps


def test_each_band_runs_when_a_later_one_needs_it():
    rng = np.random.default_rng(0)
    for _ in range(50):
        problem = random_problem(rng, [1, 7, 40])
        heights = rng.integers(1, 9, len(problem.layers)).tolist()
        steps = Interleaver(problem).interleave(range(len(heights)), Bands(heights)).steps
        assert list(map(Step._make, steps.tolist())) == steps_on_demand(problem, heights)
