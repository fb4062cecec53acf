import pytest

from aotc.passes.layout.shuffles import absorb_shuffles
from tests.support.passes import assert_same_outputs, graph_of

IMAGE = "input %x: int8[1,2,3,6] {scale=0.1}"
SHUFFLE = """%groups = reshape(%y, shape=(1, 2, 3, 2, 3))  %swapped = transpose(%groups, permutation=(0, 1, 2, 4, 3))
    %z = reshape(%swapped, shape=(1, 2, 3, 6))"""
CONV = """const %w: int8[6,1,1,6] {scale=(0.1, 0.2, 0.3, 0.4, 0.5, 0.6), axis=0} = random()
    const %b: int32[6] = [100, -900, 3000, 0, 50, -7000]
    %sums = conv2d(%x, %w)  %biased = bias_add(%sums, %b)  %y = requantize(%biased, scale=9)"""
JOINED = """input %extra: int8[1,4] {scale=0.1}  const %w: int8[3,40] {scale=0.1} = random()
    %planes = transpose(%x, permutation=(0, 3, 1, 2))  %flat = reshape(%planes, shape=(1, 36))
    %all = concat(%extra, %flat, axis=1)  %z = dense(%all, %w)"""


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (f"{CONV} {SHUFFLE}", "conv2d bias_add requantize"),
        (f"{CONV} {SHUFFLE} output %y", "conv2d bias_add requantize gather"),
        (f"%y = relu(%x) {SHUFFLE}", "relu gather"),
        (JOINED, "concat dense"),
        (f"{CONV} %z = transpose(%y, permutation=(0, 2, 1, 3))", "conv2d bias_add requantize transpose"),
    ],
    ids=["filters", "a shared layer", "no weights", "depth", "pixels that move"],
)
def test_a_shuffle_of_channels_needs_no_transpose(layers, expected):
    graph = graph_of(f"{IMAGE} {layers} output %z")
    result = absorb_shuffles(graph)
    assert " ".join(node.op.name for node in result.nodes if node.op.name != "reshape") == expected
    assert_same_outputs(graph, result)
