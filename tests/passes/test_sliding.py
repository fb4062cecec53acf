import numpy as np
import pytest

from aotc import Options
from aotc.compiler.pipeline import PASSES, run_passes
from aotc.frontend.text import format_graph
from aotc.ops.reference import Reference
from aotc.ops.sliding import runs_to_fill
from aotc.ops.tolerance import is_exact
from aotc.passes.boundary import slide_input
from aotc.passes.sliding import Demand, Motions, Reuse, expand_slides, find_slides, reuse_rows
from tests.support.differential.networks import random_sequence_network
from tests.support.graphs import pick, random_inputs
from tests.support.passes import assert_rewrites, graph_of
from tests.support.running import assert_compiles_exactly

WINDOW = "input %x: float32[1,2,1]  state %w: float32[1,12,1] = 0  %all = slide(%w, %x, hop=2)  next %w = %all "


def assert_same_runs(before, after, rng):
    expected, actual = Reference(before), Reference(after)
    for _ in range(min(runs_to_fill(before), 8) + 2):
        inputs = random_inputs(rng, before)
        for wanted, got in zip(expected.run(inputs), actual.run(inputs), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


def rows_by_layer(graph):
    return [(node.op.name, node.output.shape[1]) for node in graph.nodes if node.op.name != "slice"]


@pytest.mark.parametrize(
    ("layers", "reuse", "rows"),
    [
        (
            "%a = max_pool(%all, size=(3), strides=(1))  %y = max_pool(%a, size=(2))",
            Reuse.ALL,
            [("slide", 4), ("max_pool", 2), ("max_pool", 1), ("slide", 5)],
        ),
        (
            "%a = max_pool(%all, size=(3), strides=(1), padding=((1, 1)))  %y = relu(%a)",
            Reuse.ALL,
            [("slide", 12), ("max_pool", 1), ("max_pool", 3), ("relu", 1), ("relu", 3), ("slide", 12)],
        ),
        (
            "%a = relu(%all)  %y = max_pool(%a, size=(3), strides=(1), padding=((1, 1)))",
            Reuse.NEWEST,
            [("slide", 12), ("relu", 2), ("relu", 2), ("slide", 4), ("max_pool", 1), ("max_pool", 3), ("slide", 12)],
        ),
        ("%a = relu(%all)  %y = max_pool(%a, size=(3))", Reuse.ALL, [("relu", 2), ("slide", 12), ("max_pool", 4)]),
        ("%a = relu(%all)  %y = max_pool(%a, size=(3))", Reuse.NONE, [("slide", 12), ("relu", 12), ("max_pool", 4)]),
        ("%a = relu(%all)  %y = slice(%a, starts=(0, 11, 0), shape=(1, 1, 1))", Reuse.ALL, [("relu", 1)]),
        (
            "%a = mirror_pad(%all, padding=((0, 0), (3, 3), (0, 0)))  %y = relu(%a)",
            Reuse.ALL,
            [("slide", 12), ("mirror_pad", 7), ("mirror_pad", 7), ("relu", 3), ("relu", 5), ("slide", 18)],
        ),
    ],
    ids=["valid", "padded", "oldest again", "stride", "no reuse", "last row", "mirrored"],
)
def test_a_layer_computes_its_new_rows_and_those_that_padding_changes(layers, reuse, rows):
    graph = graph_of(f"{WINDOW} {layers} output %y")
    result = reuse_rows(graph, reuse)
    assert rows_by_layer(result) == rows
    assert result.states, "the interface keeps its state"
    assert_same_runs(graph, result, np.random.default_rng(0))


def test_a_constant_that_changes_along_time_ends_the_reuse():
    graph = graph_of(
        f"{WINDOW} const %p: float32[12,1] = {list(range(12))} %y = arithmetic(%all, %p, operation=add) output %y"
    )
    assert rows_by_layer(reuse_rows(graph)) == [("slide", 12), ("arithmetic", 12)]


@pytest.mark.parametrize("seed", range(2))
def test_generated_models_give_the_whole_windows_outputs_with_the_multiplications_foretold(seed):
    rng, saved = np.random.default_rng(seed), 0
    for _ in range(12):
        model = random_sequence_network(rng, pick(rng, 0.3, 0.9))
        graph = slide_input(model, pick(rng, 1, 2, 4, 6), int(np.argmax(model.inputs[0].shape[:-1])))
        fused, reuse = run_passes(graph, PASSES[: PASSES.index(reuse_rows)], Options()), pick(rng, *Reuse, Reuse.ALL)
        result = expand_slides(reuse_rows(fused, reuse))
        whole, counted = (sum(n.op.multiplications(*n.input_types) for n in each.nodes) for each in (fused, result))
        assert counted == Demand(Motions(fused), reuse).multiplications
        saved += counted < whole
        if is_exact(*fused.nodes):
            assert_same_runs(graph, result, rng)
    assert saved >= 3


HISTORY = "input %x: int8[1,1,2]  state %h: int8[1,{rows},2] = {initial} "


@pytest.mark.parametrize(
    "before",
    [
        HISTORY.format(rows=2, initial=[1, 2, 3, 4])
        + "%w = concat(%h, %x, axis=1)  %n = slice(%w, starts=(0, 1, 0), shape=(1, 2, 2))  next %h = %n",
        HISTORY.format(rows=3, initial=[1, 2, 1, 2, 3, 4])
        + "%old = slice(%h, starts=(0, 1, 0), shape=(1, 2, 2))  %w = concat(%old, %x, axis=1)  next %h = %w",
    ],
    ids=["cut after", "cut before"],
)
def test_a_history_becomes_a_window(before):
    after = HISTORY.format(rows=3, initial=[1, 2, 1, 2, 3, 4]) + "%w = slide(%h, %x, hop=1)  next %h = %w"
    assert_rewrites(find_slides, f"{before} %y = relu(%w) output %y", f"{after} %y = relu(%w) output %y")


@pytest.mark.parametrize("more", ["starts=(0, 0, 0), shape=(1, 2, 2))", "starts=(0, 1, 0), shape=(1, 2, 2)) output %h"])
def test_a_history_that_does_not_slide_or_has_other_readers_stays(more):
    text = (
        HISTORY.format(rows=2, initial=0) + f"%w = concat(%h, %x, axis=1) %n = slice(%w, {more} next %h = %n output %w"
    )
    assert_rewrites(find_slides, text)


def test_a_slide_that_is_no_states_own_is_spelled_out():
    text = (
        "input %w: int8[1,5,2]  input %a: int8[1,2,2]  input %b: int8[1,1,2]  %y = slide(%w, %a, %b, hop=1)  output %y"
    )
    assert "slide" not in format_graph(expand_slides(graph_of(text)))
    assert_compiles_exactly(graph_of(text))


@pytest.mark.parametrize(
    ("shape", "reader", "is_ring"),
    [
        ((1, 9, 16), "conv1d(%all, %f)", True),
        ((1, 9, 15), "conv1d(%all, %f)", True),
        ((1, 9, 3), "conv1d(%all, %f)", False),
        ((2, 9, 16), "conv1d(%all, %f)", False),
        ((1, 9, 16), "softmax(%all, axis=1)", False),
    ],
    ids=["words", "bytes", "small", "batch", "read in one piece"],
)
def test_a_window_is_a_ring_if_its_readers_find_their_rows(shape, reader, is_ring):
    batch, rows, depth = shape
    weights = (np.arange(rows * depth) % 7 - 3).tolist()
    graph = graph_of(
        f"""input %x: int8[{batch},2,{depth}] {{scale=1}}  state %w: int8{list(shape)} {{scale=1}} = 5
        const %f: int8[1,{rows},{depth}] {{scale=1}} = {weights}  %all = slide(%w, %x, hop=2)
        %y = {reader}  next %w = %all  output %y"""
    )
    built = assert_compiles_exactly(graph, runs=11)
    assert bool(built.program.lowered.state_rings) == is_ring


@pytest.mark.parametrize(("axis", "stored"), [(1, 3 * 2), (2, 4 * 2)])
def test_flash_holds_one_row_of_a_windows_initial_value(axis, stored):
    newest = (1, 1, 3, 2) if axis == 1 else (1, 4, 1, 2)
    initial = np.broadcast_to(np.arange(stored).reshape(newest), (1, 4, 3, 2)).ravel().tolist()
    graph = graph_of(f"""input %x: int8{list(newest)}  state %w: int8[1,4,3,2] = {initial}
        %all = slide(%w, %x, hop=1, axis={axis})  %y = relu(%all)  next %w = %all  output %y""")
    assert f"net_state0_initial[{stored}]" in assert_compiles_exactly(graph, runs=5).files["net_weights.c"]
