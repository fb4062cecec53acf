import numpy as np
import pytest

from aotc.ir import DType, GraphBuilder, Tensor, TensorType
from aotc.ops.indexing import Gather
from aotc.passes.gathers import simplify_gathers
from tests.support.passes import assert_same_outputs


def runs(count, length, step, start=0):
    return start + np.add.outer(step * np.arange(count), np.arange(length))


@pytest.mark.parametrize(
    ("shape", "axis", "indices", "names"),
    [
        ((1, 20), -1, runs(4, 8, 4), ["frame"]),
        ((2, 9, 3), 1, runs(3, 5, 2), ["reshape", "frame", "reshape"]),
        ((30,), 0, runs(3, 4, 5, start=2), ["slice", "frame"]),
        ((30,), 0, runs(1, 4, 0), ["slice", "frame"]),
        ((5, 2), 0, [2, 1, 0, 1, 2, 3, 4, 3], ["mirror_pad"]),
        ((5, 2), 0, [2, 1, 0, 1, 2, 3, 4, 4], ["gather"]),
        ((20,), 0, runs(3, 4, -2, start=9), ["gather"]),
        ((20,), 0, runs(3, 4, 9), ["gather"]),
        ((20,), 0, runs(3, 4, 2) * 2, ["gather"]),
    ],
)
def test_regular_gathers_lose_their_indices(shape, axis, indices, names):
    builder = GraphBuilder()
    x = builder.input("x", TensorType(shape, DType.FLOAT32))
    graph = builder.finish({"y": builder.add(Gather(axis=axis), x, Tensor.constant("at", np.int32(indices)))})
    simplified = simplify_gathers(graph)
    assert [node.op.name for node in simplified.nodes] == names
    assert_same_outputs(graph, simplified)
