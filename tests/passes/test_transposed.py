import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from aotc.errors import InputError
from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType, verify
from aotc.ops.reference import evaluate
from aotc.ops.tail import BiasAdd, Relu, Requantize
from aotc.ops.transposed import ConvTranspose
from aotc.passes.transposed import expand_transposed_convs
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly


def layer(rng, op, source, size, groups=1):
    builder, filters = GraphBuilder(), 2 * groups
    x = builder.input("x", TensorType((2, *source, 3 * groups), DType.INT8, Quant.per_tensor(0.1, 7)))
    quant = Quant.per_axis(rng.uniform(0.001, 0.002, filters), rng.integers(-9, 9, filters), 0)
    sums = builder.add(op, x, Tensor.constant("w", rng.integers(-128, 128, (filters, *size, 3), np.int8), quant))
    sums = builder.add(BiasAdd(), sums, Tensor.constant("b", rng.integers(-9999, 9999, filters, np.int32)))
    return builder.finish({"y": builder.add(Relu(), builder.add(Requantize(scale=0.05, zero_point=-99), sums))})


@settings(max_examples=150)
@given(st.integers(0, 2**32).map(np.random.default_rng), st.integers(1, 2), st.integers(1, 2))
def test_outputs_are_kept(rng, rank, groups):
    strides, dilations, source, size = (tuple(rng.integers(1, top, rank).tolist()) for top in (4, 3, 6, 6))
    crop = tuple(map(tuple, rng.integers(-2, 5, (rank, 2)).tolist()))
    try:
        graph = layer(rng, ConvTranspose(strides=strides, dilations=dilations, crop=crop), source, size, groups)
    except InputError:
        assume(False)
    expanded = expand_transposed_convs(graph)
    verify(expanded)
    assert [node.op.name for node in expanded.nodes[:4]] == [f"conv{rank}d", "bias_add", "requantize", "relu"]
    x = rng.integers(-128, 128, graph.inputs[0].shape, np.int8)
    np.testing.assert_array_equal(evaluate(expanded, [x]), evaluate(graph, [x]))


def test_usual_upsampling_layers_waste_no_taps():
    for size, crop, taps, moves in [(2, 0, 1, ["depth_to_space"]), (4, 1, 2, ["depth_to_space", "slice"])]:
        op = ConvTranspose(strides=(2, 2), crop=((crop, crop),) * 2)
        nodes = expand_transposed_convs(layer(np.random.default_rng(0), op, (5, 5), (size, size))).nodes
        assert nodes[0].inputs[1].shape == (8, taps, taps, 3)
        assert [node.op.name for node in nodes[4:]] == moves


def test_a_stride_longer_than_the_output_gives_only_the_phases_that_are_kept():
    rng = np.random.default_rng(0)
    graph = layer(rng, ConvTranspose(strides=(1, 1000), crop=((0, 0), (997, 1000))), (2, 3), (1, 3))
    expanded, x = expand_transposed_convs(graph), rng.integers(-128, 128, graph.inputs[0].shape, np.int8)
    assert expanded.nodes[0].inputs[1].shape[0] == graph.nodes[0].inputs[1].shape[0] * 6
    np.testing.assert_array_equal(evaluate(expanded, [x]), evaluate(graph, [x]))


SUMS = """input %x: int8[1,3,4,2] {scale=0.1}  const %w: int8[3,2,2,2] {scale=(0.1, 0.2, 0.3), axis=0} = random()
    %sums = conv_transpose(%x, %w, strides=(2, 2))"""


def test_sums_with_a_scale_for_each_channel_may_have_several_readers_and_go_to_float():
    readers = "%a = dequantize(%sums)  %b = requantize(%sums, scale=9)"
    assert_compiles_exactly(graph_of(f"{SUMS} {readers} output %a output %b"))


def test_one_that_cannot_be_expanded_is_never_taken_for_another_layer():
    with pytest.raises(InputError, match=r"(?s)No kernel computes.*conv_transpose"):
        assert_compiles_exactly(graph_of(f"{SUMS} output %sums"))
