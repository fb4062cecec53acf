import contextlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given
from hypothesis import strategies as st

from aotc.errors import InputError
from aotc.frontend.tflite import read
from tests.support.tflite_models import TfliteModel, assert_matches, rngs, run_litert


def level(size=0, segments=None, indices=None, kind="Int32Vector"):
    entry = schema.DimensionMetadataT(denseSize=size)
    if segments is not None:
        entry.format = schema.DimensionType.SPARSE_CSR
        entry.arraySegmentsType = entry.arrayIndicesType = getattr(schema.SparseIndexVector, kind)
        entry.arraySegments, entry.arrayIndices = (getattr(schema, f"{kind}T")(each) for each in (segments, indices))
    return entry


def sparse_constant(model, data, order, blocks, compressed, kind="Int32Vector"):
    """`blocks` is a length for each blocked axis, and `compressed` says for each level whether it is."""
    split = data.reshape(
        [n for axis, length in enumerate(data.shape) for n in (-(-length // blocks.get(axis, 1)), blocks.get(axis, 1))]
    )
    axes = [*range(0, split.ndim, 2), *(2 * axis + 1 for axis in blocks)]
    tree = split.transpose([*(axes[each] for each in order), *(set(range(split.ndim)) - set(axes))])
    nodes, levels = [tree], []
    for size, is_compressed in zip(tree.shape, compressed, strict=False):
        kept = [[index for index in range(size) if not is_compressed or node[index].any()] for node in nodes]
        segments, indices = np.cumsum([0, *map(len, kept)]).tolist(), [index for each in kept for index in each]
        levels.append(level(0, segments, indices, kind) if is_compressed else level(size))
        nodes = [node[index] for node, each in zip(nodes, kept, strict=True) for index in each]
    tensor = model.constant(np.array(nodes, data.dtype).ravel(), 0.01)
    model.subgraph.tensors[tensor].shape = data.shape
    model.subgraph.tensors[tensor].sparsity = schema.SparsityParametersT(list(order), list(blocks), levels)
    return tensor


def densified(data, *encoding):
    model = TfliteModel()
    weights = sparse_constant(model, data, *encoding)
    model.op("DENSIFY", [weights], model.like(weights, data.shape))
    return model


def constant_of(model):
    return next(iter(model.graph().outputs.values())).data


@given(rngs, st.integers(1, 3), st.sampled_from(["Int32Vector", "Uint16Vector", "Uint8Vector"]), st.booleans())
def test_every_layout(rng, rank, kind, is_empty):
    blocks = {int(axis): int(rng.integers(1, 3)) for axis in rng.permutation(rank)[: rng.integers(rank + 1)]}
    shape = [int(rng.integers(1, 4)) * blocks.get(axis, 1) for axis in range(rank)]
    data = (rng.integers(-99, 99, shape) * (rng.random(shape) < 0.3) * (not is_empty)).astype(np.int8)
    order = [*rng.permutation(rank).tolist(), *(rank + rng.permutation(len(blocks))).tolist()]
    compressed = [*(rng.random(rank) < 0.6), *[False] * len(blocks)]
    np.testing.assert_array_equal(constant_of(densified(data, order, blocks, compressed, kind)), data)


@pytest.mark.parametrize(
    ("order", "blocks"), [((0, 1), {}), ((1, 0), {}), ((0, 1, 2), {1: 4}), ((0, 1, 2, 3), {0: 2, 1: 4})]
)
def test_a_sparse_dense_layer_equals_litert(order, blocks):
    rng = np.random.default_rng(0)
    data = (rng.integers(-99, 99, (6, 16)) * (rng.random((6, 16)) < 0.15)).astype(np.int8)
    model = densified(data, order, blocks, [False, True, *[False] * len(blocks)])
    inputs = [model.input((40, 16), scale=0.1), model.subgraph.operators[0].outputs[0], None]
    model.op("FULLY_CONNECTED", inputs, model.tensor(scale=0.2, shape=(40, 6)), keep_num_dims=False)
    assert_matches(model, run_litert)


@pytest.mark.parametrize(
    ("shape", "levels", "message"),
    [
        ((2, 2), [level(2), level(0, [0, 1, 2], [0, 2])], "damaged"),
        ((2, 2), [level(2), level(0, [0, 1, 2], [0, -1])], "damaged"),
        ((2, 2), [level(2), level(0, [0, 2, 2], [1, 1])], "damaged"),
        ((2, 2), [level(2), level(0, [0, 2**31 - 1, 2], [0, 1])], "damaged"),
        ((2, 2), [level(2), level(0, [], [])], "damaged"),
        ((2, 2), [level(2**31 - 1), level(2**31 - 1)], "damaged"),
        ((2, 2), [level(2)], "damaged"),
        ((2, 2), [level(2), level(2)], "do not fit"),
        ((2, 2**26), [level(2), level(0, [0, 1, 2], [0, 1])], "over the limit"),
        ((2**30, 2**30), [level(2**30), level(2**30)], "cannot be used"),
    ],
)
def test_a_hostile_encoding_is_refused(shape, levels, message):
    model = densified(np.eye(2, dtype=np.int8), (0, 1), {}, [False, True])
    model.subgraph.tensors[0].shape, model.subgraph.tensors[0].sparsity.dimMetadata = shape, levels
    with pytest.raises(InputError, match=message):
        model.graph()


def test_a_damaged_byte_gives_a_graph_or_a_message():
    contents = densified(np.eye(4, dtype=np.int8), (0, 1, 2), {1: 2}, [False, True, False]).contents()
    for place in range(8, len(contents)):
        with contextlib.suppress(InputError):
            read(contents[:place] + bytes([255 if place % 3 else 2]) + contents[place + 1 :])
