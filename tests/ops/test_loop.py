import numpy as np
import pytest

import aotc.builder as b
from aotc.errors import InputError
from aotc.frontend.limits import check_limits
from aotc.frontend.text import format_graph, parse
from aotc.ir import Value
from aotc.ops.float_error import LIBM_ERROR
from aotc.ops.reference import evaluate
from aotc.ops.tolerance import allowed_results
from tests.support.passes import graph_of

SUMS = """
input %xs: int32[2,5,3]
input %start: int32[2,3]
%sums, %total = loop(%xs, %start, steps=5, body={
    input %x: int32[2,3]
    input %sum: int32[2,3]
    %more = arithmetic(%sum, %x, operation=add)
    output %more as "stacked"
    output %more as "carried"
})
output %sums
output %total
"""
XS, START = np.arange(30, dtype=np.int32).reshape(2, 5, 3), np.full((2, 3), 7, np.int32)


def test_a_loop_stacks_each_step_and_gives_what_it_carried_last():
    sums, total = evaluate(graph_of(SUMS), [XS, START])
    assert np.array_equal(sums, XS.cumsum(1) + 7) and np.array_equal(total, XS.sum(1) + 7)


def test_in_reverse_each_result_lies_where_its_step_read():
    sums, total = evaluate(graph_of(SUMS.replace("steps=5", "steps=5, reverse=true")), [XS, START])
    assert np.array_equal(sums, XS[:, ::-1].cumsum(1)[:, ::-1] + 7) and np.array_equal(total, sums[:, 0])


def test_the_builder_passes_in_what_a_step_uses_from_outside_and_the_text_form_keeps_it():
    xs, gain = b.input("xs", (2, 5, 3), "int32"), b.input("gain", (2, 3), "int32")

    def step(x, total):
        (cubed,) = b.loop(lambda power: b.arithmetic(power, gain, operation="mul"), carried=[x], steps=3)
        return b.arithmetic(total, cubed, operation="add")

    text = format_graph(b.model(b.loop(step, [xs], [START])))
    assert format_graph(parse(text)) == text
    assert np.array_equal(evaluate(parse(text), [XS, START])[0], 7 + 343 * XS.sum(1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps=5", "steps=4", "has `steps` along axis 1"),
        ("steps=5", "steps=5, carried=3", "an input for each operand"),
        ("%sum: int32[2,3]", "%sum: int32[1,3]", "type of its operand"),
        ("(%sum, %x,", "(%start, %x,", "'%start' is not defined above"),
        ('output %more as "carried"', "const %c: int8[2,3] = 0 output %c", "keeps its type"),
        ("})\noutput %sums\noutput %total", "", "but found the end of the text"),
    ],
)
def test_a_loop_that_does_not_add_up_is_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        graph_of(SUMS.replace(old, new))


def test_loops_are_held_to_the_limits():
    with pytest.raises(InputError, match="loops inside one another"):
        graph_of("%y = loop(steps=1, body={" * 2000)
    endless = b.loop(lambda x: b.arithmetic(x, x, operation="add"), carried=[b.input("x", (1,), "int32")], steps=10**9)
    with pytest.raises(InputError, match="operations in the steps of its loops"):
        check_limits(b.model(endless))


def test_a_float_loop_is_allowed_its_rounding_and_no_more():
    rng = np.random.default_rng(0)
    weights, xs = rng.normal(0, 0.2, (4, 4)), b.input("xs", (1, 50, 4), "float32")

    def step(x, hidden):
        return (b.unary(b.arithmetic(x, b.dense(hidden, weights), operation="add"), function="tanh"),) * 2

    graph = b.model(b.loop(step, [xs], [np.zeros((1, 4))]))
    (node,), data = graph.nodes, rng.normal(0, 1, xs.shape).astype(np.float32)
    expected = evaluate(graph, [data])
    operands = [Value(node.inputs[0].type, data), node.inputs[1].value]
    for allowed, values in zip(allowed_results(node.op, operands), expected, strict=True):
        assert not allowed.rules_out(values + np.float32(2e-7)).any()
        assert allowed.rules_out(values + np.float32(30 * LIBM_ERROR)).all()
