import pytest

import aotc.builder as b
from aotc.passes.loops import hoist_products, open_loops, straighten_loops, trim_loops
from tests.support.passes import assert_rewrites, assert_same_outputs, graph_of

SUMS = """input %xs: int32[{batch},{steps},3]  input %start: int32[{batch},3]  const %gain: int32[3] = [1, 2, 3]
%sums, %total, %count = loop(%xs, %start, %start, %gain, steps={steps}, carried=2, reverse={reverse}, body={{
    input %x: int32[{batch},3]  input %sum: int32[{batch},3]  input %n: int32[{batch},3]  input %gain: int32[3]
    %more = arithmetic(%sum, %x, operation=add)
    %next = arithmetic(%n, %gain, operation=add)
    output %more as "a"  output %more as "b"  output %next as "c"
}})
"""
RECURRENT = """input %xs: int8[1,6,4] {{scale=0.1}}  input %start: int8[1,2] {{scale=0.5}}
%last = loop(%xs, %start, steps=6, body={{
    input %x: int8[1,4] {{scale=0.1}}  input %h: int8[1,2] {{scale=0.5}}
    const %w: int8[2,4] {{scale=0.1}} = [1, -2, 3, 4, 5, 6, -7, 8]
    %r = relu(%x)
    {step}
    %next = add(%h, %share, scale=0.5)
    output %next
}})
output %last
"""


def sums(outputs, batch=1, steps=5, reverse="false"):
    return graph_of(SUMS.format(batch=batch, steps=steps, reverse=reverse) + outputs)


def changed(apply, graph):
    result = apply(graph)
    assert_same_outputs(graph, result)
    return result


def loop_of(graph):
    (node,) = (node for node in graph.nodes if node.op.bodies)
    return node


def names(graph):
    return [node.op.name for node in graph.nodes if node.op.name != "reshape"]


def test_constants_move_into_the_body():
    loop = loop_of(changed(open_loops, sums("output %count")))
    assert len(loop.inputs) == 3 and loop.op.body.nodes[1].inputs[1].is_constant


def test_one_step_is_no_loop():
    assert names(changed(open_loops, sums("output %sums output %count", steps=1))) == ["arithmetic"] * 2


@pytest.mark.parametrize(("output", "sliced", "carried", "results"), [("sums", 1, 1, 2), ("count", 0, 1, 1)])
def test_a_loop_keeps_only_what_leads_to_a_result_that_is_read(output, sliced, carried, results):
    loop = loop_of(changed(trim_loops, sums(f"output %{output}")))
    assert (loop.op.sliced, loop.op.carried, len(loop.outputs), len(loop.op.body.nodes)) == (
        sliced,
        carried,
        results,
        1,
    )


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("reverse", "step", "stacked"),
    [("false", 4, [0]), ("true", 0, [0]), ("false", 3, [1]), ("false", 0, []), ("true", 4, [])],
)
def test_the_last_step_is_what_was_carried_and_the_first_needs_no_loop(batch, reverse, step, stacked):
    graph = sums(f"%y = slice(%sums, starts=(0, {step}, 0), shape=({batch}, 1, 3)) output %y", batch, reverse=reverse)
    assert [len(x.op.body_outputs.stacked) for x in changed(trim_loops, graph).nodes if x.op.bodies] == stacked


def test_the_last_step_of_both_directions_takes_one_loop():
    xs, start = b.input("xs", (1, 5, 3), "int32"), b.input("start", (1, 3), "int32")
    both = (
        b.loop(lambda *x: (b.arithmetic(*x, operation="sub"),) * 2, [xs], [start], reverse=way)[0]
        for way in (False, True)
    )
    graph = b.model(b.slice(b.concat(*both, axis=2), starts=(0, 4, 0), shape=(1, 1, 6)))
    assert not loop_of(changed(trim_loops, graph)).op.body_outputs.stacked


@pytest.mark.parametrize(("batch", "reverse"), [(1, "true"), (2, "false"), (3, "true")])
def test_steps_become_rows_in_order(batch, reverse):
    loop = loop_of(changed(straighten_loops, sums("output %sums output %total", batch, reverse=reverse)))
    assert not loop.op.reverse and loop.inputs[0].shape == loop.outputs[0].shape == (1, 5, 3 * batch)


def test_the_input_s_product_is_hoisted_with_what_is_around_it():
    step = "%s = dense(%r, %w)  %share = requantize(%s, scale=0.5)"
    graph = changed(hoist_products, graph_of(RECURRENT.format(step=step)))
    assert names(graph) == ["relu", "dense", "requantize", "loop"] and names(loop_of(graph).op.body) == ["add"]


@pytest.mark.parametrize(
    "step",
    [
        "%share = slice(%r, starts=(0, 1), shape=(1, 2))",
        """const %v: int8[2,2] {scale=0.02} = [1, 2, 3, 4]  %s = dense(%r, %w)  %t = dense(%h, %v)
        %u = reshape(%t, shape=(2,))  %b = bias_add(%s, %u)  %share = requantize(%b, scale=0.5)""",
    ],
    ids=["no product", "sums that the body goes on with"],
)
def test_nothing_else_is_hoisted(step):
    assert_rewrites(hoist_products, RECURRENT.format(step=step))
