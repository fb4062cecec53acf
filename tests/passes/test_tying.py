import numpy as np
import pytest

from aotc import InputError, Options
from aotc.compiler.pipeline import import_model
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly, oracle_for

STEP = """input %h: int8[1,1,4] {scale=0.25, zero_point=7}  input %x: int8[1,4] {scale=0.25}
    %flat = reshape(%h, shape=(1, 4))  %sum = add(%x, %flat, scale=0.125, zero_point=-3)
    %y = dequantize(%sum)  output %y  output %sum"""
PAIRS = """input %x: int8[4] {scale=0.5}  input %h: float32[4]  %stored = quantize(%h, scale=0.5, zero_point=-5)
    %y = add(%x, %stored, scale=0.5, zero_point=-5)  %next = dequantize(%y)  output %y  output %next"""


def tied(text, *ties):
    return import_model(graph_of(text), Options(state=ties))


def test_both_leave_the_interface_and_the_state_sums_from_real_zeros_across_scales():
    graph = tied(STEP, "sum=h")
    assert ([each.name for each in graph.inputs], list(graph.outputs)) == (["x"], ["y"])
    reference, x = oracle_for(graph, graph), np.array([[1, -2, 3, 0]], np.int8)
    for step in (1, 2, 3):
        np.testing.assert_array_equal(reference.run([x])[0], 0.25 * step * x)
    assert_compiles_exactly(graph)


def test_a_float_edge_between_pairs_is_kept_as_integers():
    graph = tied(PAIRS, "next=h")
    (state,) = graph.states
    assert [node.op.name for node in graph.nodes] == ["add"]
    assert (str(state.current.type), state.initial.tolist()) == ("int8[4]", [-5] * 4)


def test_a_state_may_pass_straight_to_another():
    text = """
        input %x: float32[2]  input %a: float32[2]  input %b: float32[2]
        %y = relu(%b)
        output %y  output %x  output %a
    """
    graph = import_model(graph_of(text), Options(state={"x": "a", "a": "b"}))
    reference = oracle_for(graph, graph)
    assert [reference.run([np.full(2, x, np.float32)])[0][0] for x in (1, 2, 3, 4)] == [0, 0, 1, 2]
    assert_compiles_exactly(graph)


@pytest.mark.parametrize(
    ("text", "ties", "message"),
    [
        (STEP, ["sum"], "takes OUTPUT=INPUT"),
        (STEP, ["h=sum"], "Write --state sum=h"),
        (STEP, ["sun=h"], "Did you mean 'sum'"),
        (STEP, ["sum=g"], "Unknown input 'g'"),
        (STEP, ["sum=h", "y=h"], "tied to both"),
        (STEP, ["sum=h", "y=x"], "with no input"),
        ("input %x: int8[2]  input %h: int8[2]  %y = relu(%h)  output %y", ["y=h"], "with no output"),
        ("input %x: int8[2,3]  input %h: int8[3,2]  %y = relu(%x)  output %y  output %x", ["y=h"], "cannot feed"),
        ("input %x: int8[2]  input %h: float32[2]  %y = relu(%x)  output %y  output %x", ["y=h"], "cannot feed"),
    ],
)
def test_a_tie_that_cannot_be_made_is_refused(text, ties, message):
    with pytest.raises(InputError, match=message):
        tied(text, *ties)
