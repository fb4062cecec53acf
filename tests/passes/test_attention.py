import numpy as np
import pytest

from aotc import Options
from aotc.compiler.pipeline import build
from aotc.ir import DType
from aotc.passes.attention import fold_into_products, order_by_token
from tests.support.attention import attention
from tests.support.graphs import Network
from tests.support.passes import assert_rewrites, assert_same_outputs
from tests.support.running import assert_compiles_exactly


def both(graph):
    return fold_into_products(order_by_token(graph))


def attending(seed, shape, heads, depth, dtype=DType.INT8, **spelling):
    net = Network(np.random.default_rng(seed))
    y = attention(net, net.input(shape, dtype), heads, depth, **spelling)
    return net.builder.finish({"y": net.dense(y, 4)})


def test_heads_become_strides_and_scores_go_by_token():
    assert_rewrites(
        both,
        """input %x: int8[1,3,8] {scale=0.1}
        const %mask: int8[2,1,3] {scale=0.1} = [1, 2, 3, 4, 5, 6]
        %q = slice(%x, starts=(0, 0, 4), shape=(1, 3, 4))
        %split = reshape(%q, shape=(3, 2, 2))
        %heads = transpose(%split, permutation=(1, 0, 2))
        %scores = matmul(%heads, %heads, transpose_b=true, scale=1.0)
        %masked = add(%scores, %mask, scale=1.0)
        %batch = reshape(%masked, shape=(1, 2, 3, 3))
        %shares = softmax(%batch, axis=3)
        %mixed = matmul(%shares, %heads, scale=0.1)
        %y = transpose(%mixed, permutation=(0, 2, 1, 3))
        output %y""",
        """input %x: int8[1,3,8] {scale=0.1}
        const %mask: int8[1,1,2,3] {scale=0.1} = [1, 2, 3, 4, 5, 6]
        %scores = strided_matmul(%x, %x, scale=1.0, shape=(1, 3, 2, 3), depth=2,
            a_start=4, a_steps=(0, 8, 2, 1), b_start=4, b_steps=(0, 0, 2, 1, 8))
        %masked = add(%scores, %mask, scale=1.0)
        %shares = softmax(%masked)
        %mixed = strided_matmul(%shares, %x, scale=0.1, shape=(1, 3, 2, 2), depth=3,
            a_steps=(18, 6, 3, 1), b_start=4, b_steps=(0, 0, 2, 8, 1))
        output %mixed as "y" """,
    )


@pytest.mark.parametrize(
    "move", ["transpose(%x, permutation=(0, 2, 1))", "slice(%x, starts=(0, 2, 0), shape=(2, 3, 3), steps=(1, -1, 1))"]
)
def test_a_copy_stays_that_gives_a_product_consecutive_elements_in_order(move):
    assert_rewrites(
        both, f"input %x: int8[2,3,3] {{scale=0.1}}  %a = {move}  %y = matmul(%a, %x, scale=9.0)  output %y"
    )


def test_scores_that_are_an_output_too_keep_their_order():
    graph = attending(0, (1, 5, 6), heads=2, depth=4, swaps_back=True)
    shares = next(node.output for node in graph.nodes if node.op.name == "softmax")
    graph = type(graph)(graph.inputs, graph.nodes, {**graph.outputs, "shares": shares})
    assert [node.op.name for node in both(graph).nodes].count("softmax") == 1
    assert_same_outputs(graph, both(graph))


@pytest.mark.parametrize("seed", range(12))
def test_every_spelling_keeps_its_outputs_and_loses_its_transposes(seed):
    shape, heads = (1 + seed % 2, (5, 1, 3)[seed % 3], 6), 2 + seed // 6
    graph = attending(seed, shape, heads, depth=3)
    assert_same_outputs(graph, both(graph))
    graph = attending(seed, shape, heads, depth=3, swaps_back=True, masks=False)
    assert not {"transpose", "slice"} & {node.op.name for node in both(graph).nodes}


@pytest.mark.parametrize(
    ("target", "tokens", "heads", "swaps_back"),
    [("cortex-m4", 160, 2, False), ("cortex-m55", 64, 1, True), ("rv32imc", 144, 3, True)],
)
def test_the_scores_of_not_even_one_head_are_ever_whole(target, tokens, heads, swaps_back):
    graph = attending(heads, (1, tokens, 8), heads, depth=8, swaps_back=swaps_back, masks=False)
    arena = build(graph, Options(target=target, name="net")).signature.memory.arena
    assert arena < tokens**2


@pytest.mark.parametrize("dtype", [DType.INT8, DType.FLOAT32])
def test_attention_by_rows_is_exact(dtype):
    assert_compiles_exactly(attending(5, (1, 12, 6), 2, 4, dtype), options={"optimize": "ram"})
