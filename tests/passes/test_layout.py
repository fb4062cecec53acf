import numpy as np
import pytest

from aotc import Options
from aotc.compiler.pipeline import PASSES, run_passes
from aotc.frontend.text import format_graph, parse
from aotc.ir import verify
from aotc.ops.reference import evaluate
from aotc.ops.window import Layout
from aotc.passes.layout import convert_layout, explain_layout
from aotc.passes.layout.sweep import layout_of
from tests.support.layout_graphs import random_inputs, random_nchw_graph
from tests.support.passes import graph_of

HEADER = """aotc 1
input %x: int8[1,3,4,5] {scale=0.1}
const %w: int8[2,3,1,1] {scale=(0.1, 0.2), axis=0} = [1, 2, 3, 4, 5, 6]
const %b: int32[2] = [7, 8]
"""
CONV = """
%sums = conv2d(%x, %w, layout=nchw) from "conv"
%biased = bias_add(%sums, %b, axis=1) from "conv"
%y = requantize(%biased, scale=0.5) from "conv"
"""


def converted(text, *arguments):
    graph = parse(text)
    result = convert_layout(graph, *arguments)
    assert_same_outputs(graph, result)
    return result


def assert_same_outputs(graph, result, seed=0):
    verify(result)
    inputs = random_inputs(graph, seed)
    for want, got in zip(evaluate(graph, inputs), evaluate(result, inputs), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def names(graph):
    return " ".join(node.op.name for node in graph.nodes)


def test_no_transpose_comes_between_a_convolution_and_its_tail():
    expected = """aotc 1
        input %x: int8[1,3,4,5] {scale=0.1}
        const %w: int8[2,1,1,3] {scale=(0.1, 0.2), axis=0} = [1, 2, 3, 4, 5, 6]
        const %b: int32[2] = [7, 8]
        %x~2 = transpose(%x, permutation=(0, 2, 3, 1)) from "conv"
        %sums = conv2d(%x~2, %w) from "conv"
        %biased = bias_add(%sums, %b, axis=3) from "conv"
        %y = requantize(%biased, scale=0.5) from "conv"
        %z = relu(%y) from "relu"
        %z~2 = transpose(%z, permutation=(0, 3, 1, 2)) from "relu"
        output %z~2"""
    result = converted(HEADER + CONV + '%z = relu(%y) from "relu" output %z')
    assert format_graph(result) == format_graph(parse(expected))
    assert explain_layout(result) == [
        "[1, 3, 4, 5] becomes [1, 4, 5, 3] for layer 'conv': conv2d computes in NHWC, and input 'x' is in another "
        "order. See --input-layout.",
        "[1, 4, 5, 2] becomes [1, 2, 4, 5] for output 'z', which is in another order than layer 'conv' gives. "
        "See --output-layout.",
    ]


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("%z = transpose(%y, permutation=(0, 2, 3, 1))", ""),
        (
            """%f = reshape(%y, shape=(1, 40))  %r = relu(%f)
            const %m: int8[3,40] {scale=0.1} = random()  %z = dense(%r, %m)""",
            " relu reshape dense",
        ),
        (
            """%f = reshape(%y, shape=(1, 2, 20))  %t = transpose(%f, permutation=(0, 2, 1))
            const %m: int8[3,2] {scale=0.1} = random()  %z = dense(%t, %m)""",
            " reshape dense",
        ),
        (
            """%g = reshape(%y, shape=(1, 2, 20))  %t = transpose(%g, permutation=(0, 2, 1))
            %z = matmul(%t, %g, scale=9)""",
            " reshape matmul",
        ),
        (
            """const %c: int8[2,1,1] {scale=0.1} = [5, -9]  %a = add(%c, %y, scale=0.5)
            %j = concat(%a, %y, axis=1)  %s = softmax(%j, axis=1)
            %p = pad(%s, padding=((0, 0), (0, 1), (2, 0), (0, 0)))
            %z = slice(%p, starts=(0, 0, 3, 1), shape=(1, 5, 1, 1))""",
            " add concat softmax pad slice reshape",
        ),
    ],
    ids=["another transpose", "weights", "tokens", "matmul", "axes"],
)
def test_transposes_are_absorbed(rest, expected):
    assert names(converted(f"{HEADER}{CONV}{rest} output %z")) == "transpose conv2d bias_add requantize" + expected


def test_a_dense_layer_gives_its_filters_in_the_order_of_the_image():
    result = converted("""aotc 1
        input %v: int8[1,4] {scale=0.1}
        const %m: int8[12,4] {scale=(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12), axis=0} = random()
        const %b: int32[12] = random(low=-999, high=999)
        %s = dense(%v, %m)  %a = bias_add(%s, %b)  %q = requantize(%a, scale=100)
        %x = reshape(%q, shape=(1, 3, 2, 2))
        %y = max_pool(%x, size=(2, 2), layout=nchw)
        output %y""")
    assert names(result).replace(" reshape", "") == "dense bias_add requantize max_pool"


@pytest.mark.parametrize("first", ["relu(%x)", "conv2d(%x, %w)"])
def test_a_channel_shuffle_goes_into_the_weights_on_either_side(first):
    after = "conv2d(%s, %w)" if first.startswith("relu") else "relu(%s)"
    result = converted(f"""aotc 1
        input %x: int8[1,2,2,6] {{scale=0.1}}
        const %w: int8[6,1,1,6] {{scale=0.1}} = random()
        %a = {first}  %b = reshape(%a, shape=(1, 2, 2, 2, 3))  %t = transpose(%b, permutation=(0, 1, 2, 4, 3))
        %s = reshape(%t, shape=(1, 2, 2, 6))  %y = {after}
        output %y""")
    assert "transpose" not in names(result)


def test_a_transpose_goes_before_a_pad_so_that_the_pad_can_fuse():
    pad = "%p = pad(%x, padding=((0, 0), (0, 0), (1, 1), (1, 1)))"
    assert names(converted(HEADER + pad + CONV.replace("%x", "%p") + "output %y")).startswith("transpose pad conv2d")


def test_a_transpose_is_not_copied_into_two_branches():
    result = converted("""aotc 1
        input %x: int8[3,4] {scale=0.1}
        %t = transpose(%x, permutation=(1, 0))
        %a = relu(%t)  %b = clamp(%t, low=0, high=5)
        output %a  output %b""")
    assert names(result) == "transpose relu clamp"


def test_the_layout_can_be_chosen_for_each_operator():
    text = HEADER + CONV + '%z = max_pool(%y, size=(2, 2), layout=nchw) from "pool" output %z'
    result = converted(text, Layout.NHWC, {"max_pool": Layout.NCHW})
    assert names(result) == "transpose conv2d bias_add requantize transpose max_pool"
    assert "for layer 'pool': max_pool computes in NCHW, and layer 'conv'" in explain_layout(result)[1]


def test_an_operator_without_a_form_is_named():
    rest = 'const %m: int8[3,5] {scale=0.1} = random()  %z = dense(%y, %m) from "fc"  output %z'
    assert "for layer 'fc': dense has no form" in explain_layout(converted(HEADER + CONV + rest))[1]


@pytest.mark.parametrize("seed", range(150))
def test_generated_graphs_keep_their_outputs_there_and_back(seed):
    graph = random_nchw_graph(seed)
    nhwc = convert_layout(graph)
    back = convert_layout(nhwc, Layout.NCHW)
    for result, layout in ((nhwc, Layout.NHWC), (back, Layout.NCHW)):
        assert_same_outputs(graph, result, seed)
        assert {layout_of(node.op) for node in result.nodes} <= {None, layout}
        assert len(explain_layout(result)) == names(result).count("transpose")
    if "transpose" not in names(graph):
        assert "transpose" not in names(back)


@pytest.mark.parametrize("seed", range(150, 250))
def test_generated_graphs_keep_their_outputs_through_fusion_and_all_other_passes(seed):
    graph = random_nchw_graph(seed)
    assert_same_outputs(graph, run_passes(graph, PASSES, Options()), seed)


def test_a_constant_is_reordered_where_a_reshape_has_mixed_channels_with_rows():
    graph = graph_of(
        """input %x: int8[1,4,32,3] {scale=0.5}  const %g: int8[6,1,1] {scale=0.01} = [1, 20, 30, 40, 50, -60]
        %t = transpose(%x, permutation=(0, 3, 1, 2))  %r = reshape(%t, shape=(1, 6, 2, 32))
        %m = mul(%r, %g, scale=0.3)  %s = reshape(%m, shape=(1, 3, 4, 32))
        %y = transpose(%s, permutation=(0, 2, 3, 1))  output %y"""
    )
    converted = convert_layout(graph)
    assert [(node.op.name, node.inputs[1].shape) for node in converted.nodes] == [("mul", (1, 4, 1, 3))]
    assert_same_outputs(graph, converted)
