from aotc.ir import DType
from aotc.passes.signed import make_signed
from tests.support.passes import assert_same_outputs, graph_of


def test_only_the_edges_stay_unsigned():
    graph = graph_of("""
        input %x: uint8[1,6,6,2] {scale=0.5, zero_point=100}
        const %w: uint8[2,3,3,2] {scale=0.01, zero_point=140} = random(seed=1)
        %p = pad(%x, padding=((0, 0), (1, 1), (1, 1), (0, 0)), value=7.0)
        %s = conv2d(%p, %w)
        %q = requantize(%s, scale=3.0, zero_point=131, dtype=uint8)
        %c = clamp(%q, low=20, high=240)
        %a = add(%c, %x, scale=3.5, zero_point=90)
        %m = average_pool(%a, size=(2, 2))
        %y = softmax(%m, beta=0.01, dtype=uint8)
        output %y output %m""")
    signed = make_signed(graph)
    unsigned = {
        each for node in signed.nodes for each in (*node.inputs, *node.outputs) if each.type.dtype is DType.UINT8
    }
    assert unsigned == {*signed.inputs, *signed.outputs.values()}
    assert_same_outputs(graph, signed, runs=10)
