import numpy as np
import pytest

from aotc.passes.channels import prune_channels, settle_constant_channels
from aotc.passes.fusion import fuse_padding, fuse_tails
from tests.support.graphs import branching_network
from tests.support.passes import assert_same_outputs, graph_of

INPUT = "input %x: int8[1,4,4,2] {scale=0.1, zero_point=0}"
SAME = "padding=((1, 1), (1, 1))"


def pruned(graph):
    result = prune_channels(settle_constant_channels(fuse_tails(fuse_padding(graph))))
    assert_same_outputs(graph, result)
    return result


def widths(text):
    return {node.output.name: node.output.shape[-1] for node in pruned(graph_of(f"{INPUT} {text}")).nodes}


def weights(name, shape, values="random(seed=3, low=1, high=20)"):
    return f"const %{name}: int8{list(shape)} {{scale=0.01, zero_point=0}} = {values}"


def producer(name, biases):
    """A 1x1 layer with a ReLU. A bias of -99999 holds its channel at zero, and one of 99999 at the top."""
    return f"""{weights(f"{name}_w", (len(biases), 1, 1, 2), "random(seed=1)")}
        const %{name}_b: int32[{len(biases)}] = {biases}
        %{name} = conv2d(%x, %{name}_w) | bias_add(%{name}_b) | requantize(scale=0.1, zero_point=-128) | relu()"""


def reader(name, channels, kernel=1, attributes=""):
    return f"""{weights("reader", (3, kernel, kernel, channels))}
        %y = conv2d(%{name}, %reader{attributes and ", "}{attributes}) | requantize(scale=2.0) output %y"""


HALF_CONSTANT = [0, -99999, 0, 99999, 0, -99999, 99999, 0]


def test_constant_channels_fold_into_the_next_bias():
    assert widths(producer("a", HALF_CONSTANT) + reader("a", 8)) == {"a": 4, "y": 3}


def test_under_padding_only_constant_zeros_go():
    biases = [0, 0, 99999, 99999, *[-99999] * 4]
    assert widths(producer("a", biases) + reader("a", 8, 3, SAME))["a"] == 4
    assert widths(producer("a", [0] * 4 + [99999] * 4) + reader("a", 8, 3, SAME))["a"] == 8


def test_channels_that_no_weight_reads_go_through_depthwise_pool_and_flatten():
    columns = np.tile([1, 0, 0, 5, 0, 7, -2, 0], (3, 4)).tolist()
    assert widths(f"""{producer("a", [0] * 8)} {weights("d", (8, 3, 3, 1))} {weights("v", (3, 32), columns)}
        %b = conv2d(%a, %d, {SAME}) | requantize(scale=0.2)
        %p = max_pool(%b, size=(2, 2))
        %f = reshape(%p, shape=(1, 32))
        %y = dense(%f, %v) | requantize(scale=0.1)
        output %y""") == {"a": 4, "b": 4, "p": 4, "f": 16, "y": 3}


def test_a_sum_loses_only_the_channels_that_both_operands_can():
    other = [*HALF_CONSTANT, *[0] * 4]
    text = producer("a", [*HALF_CONSTANT, *[-99999] * 4]) + producer("b", other) + "%s = add(%a, %b, scale=0.2)"
    assert widths(text + reader("s", 12)) == {"a": 8, "s": 8, "y": 3}


def test_the_parts_of_a_concatenation_shrink_separately():
    text = producer("a", HALF_CONSTANT) + producer("b", [0] * 8) + "%c = concat(%a, %b)"
    assert widths(text + reader("c", 16)) == {"a": 4, "b": 8, "c": 12, "y": 3}


def test_an_output_keeps_all_its_channels():
    assert widths(producer("a", HALF_CONSTANT) + reader("a", 8) + " output %a")["a"] == 8


@pytest.mark.parametrize(("channels", "padded"), [(1, 1), (2, 2), (3, 4), (5, 8), (13, 16)])
def test_inner_tensors_are_padded_to_a_word_unless_that_doubles_them(channels, padded):
    assert widths(producer("a", [0] * channels) + reader("a", channels))["a"] == padded


def test_a_tensor_keeps_a_channel_even_if_all_are_constant():
    assert widths(producer("a", [99999] * 8) + reader("a", 8))["a"] == 4


def test_generated_networks_keep_their_outputs_and_lose_work():
    def work(graph):
        return sum(node.op.multiplications(*node.input_types) for node in graph.nodes)

    graphs = [branching_network(np.random.default_rng(seed), dead_share=0.45) for seed in range(60)]
    assert sum(work(pruned(graph)) for graph in graphs) < 0.8 * sum(map(work, graphs))
