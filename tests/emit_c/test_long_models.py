"""Steady streams: their tables do not grow with their length, and every way of running them is exact."""

import re

import numpy as np
import pytest

import aotc
from aotc.compiler.pipeline import build
from aotc.emit_c.rings import Formula, Period, find_ring
from aotc.emit_c.schedule import tabulate
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly


def conv(result, source, shape, window):
    return f"""
        const %w{result}: int8{list(shape)} {{scale=0.002}} = random(seed={sum(shape)}, low=-127, high=127)
        %{result} = conv1d(%{source}, %w{result}, {window}) | requantize(scale=0.05, zero_point=0)
    """


def waveform(samples):
    """Its wide tensors exist a few rows at a time."""
    return graph_of(f"""
        input %x: int8[1,{samples},1] {{scale=0.05}}
        {conv("a", "x", (16, 9, 1), "strides=(2,)")}
        {conv("b", "a", (24, 3, 16), "dilations=(3,)")}
        %y = max_pool(%b, size=(48,), strides=(48,))
        output %y
    """)


def tower(steps):
    """Each of its tensors is whole for a while, and takes over from the one before."""
    layers = (conv(f"t{i + 1}", f"t{i}", (8, 3, 8 if i else 1), "dilations=(8,), padding=((16, 0),)") for i in range(6))
    return graph_of(f"input %t0: int8[1,{steps},1] {{scale=0.05}} {''.join(layers)} output %t6")


def kinds_of_ring(built):
    return set(map(type, built.program.rings.values()))


@pytest.mark.parametrize("stream_input", [False, True])
def test_the_tables_of_a_stream_take_less_than_a_byte_for_each_eight_rows(stream_input):
    built = build(waveform(24_000), aotc.Options(target="cortex-m4", stream_input=stream_input))
    tables = re.findall(r"extern const uint(\d+)_t \w+_(?:rows|schedule|repeats)\[(\d+)\]", built.files["model.c"])
    rows = sum(layer.rows for layer in built.program.lowered.problem.layers)
    assert built.signature.steps > 500
    assert 0 < sum(int(bits) // 8 * int(count) for bits, count in tables) < rows / 8


def test_tensors_that_share_a_ring_need_no_tables():
    short, long = (build(tower(n), aotc.Options(target="host", optimize="speed")) for n in (400, 1600))
    assert kinds_of_ring(long) == {Formula}
    assert long.signature.memory.constants == short.signature.memory.constants


@pytest.mark.parametrize(
    ("target", "options"),
    [("host", {}), ("host", {"stream_input": True}), ("cortex-m4", {"stream_input": True}), ("rv32imc", {})],
)
def test_repeats_and_periods_are_exact_when_run_and_when_stepped(target, options):
    built = assert_compiles_exactly(waveform(3001), target, options, metered=target != "host")
    assert "net_repeats" in built.files["net.c"] and Period in kinds_of_ring(built)


@pytest.mark.parametrize("target", ["host", "cortex-m0plus"])
def test_a_shared_ring_is_exact(target):
    assert kinds_of_ring(assert_compiles_exactly(tower(1100), target, {"optimize": "speed"})) == {Formula}


def test_the_agent_traces_a_stream_step_by_step():
    assert aotc.verify(waveform(1500), target="host", stream_input=True, cases=1, every_layer=True)


def unfolded(steps, repeats):
    for (start, listed), (stop, next_listed) in zip(repeats.tolist(), repeats[1:].tolist(), strict=False):
        for lap, position in (divmod(done, next_listed - listed) for done in range(stop - start)):
            layer, first, end, advance = steps[listed + position].tolist()
            yield [layer, first + lap * advance, end + lap * advance]


@pytest.mark.parametrize("seed", range(10))
def test_a_folded_schedule_has_the_same_steps(seed):
    rng, bands, done, steps = np.random.default_rng(seed), [], [0] * 4, []
    for _ in range(5):
        stray, lap = (rng.integers([0, 1], [4, 4], (rng.integers(1, 30), 2)).tolist() for _ in range(2))
        bands += stray + (lap * 1000)[: rng.integers(500, 1000)]
    for layer, height in bands:
        steps.append([layer, done[layer], done[layer] + height])
        done[layer] += height
    tables = tabulate(np.array(steps))
    assert list(unfolded(*tables)) == steps
    assert len(tables.steps) <= 5 * 3 * 30


@pytest.mark.parametrize("slots", [3, 41, 3000, 400_000])
def test_a_formula_stays_within_32_bits_and_near_the_quotient(slots):
    turns = 2 + np.arange(1 << 19)
    formula = find_ring(40 + turns % slots * 8, 8)
    products = turns * formula.reciprocal
    shortfalls = turns // slots - (products >> formula.shift)
    assert (formula.slots, formula.first) == (slots, 2)
    assert products.max() < 1 << 32 and 0 <= shortfalls.min() <= shortfalls.max() <= 1 + 64 // slots


def test_rows_in_no_order_are_no_ring():
    assert find_ring(np.random.default_rng(0).permutation(300) * 8, 8) is None
