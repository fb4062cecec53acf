import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from aotc.ops.reference import evaluate
from tests.support.tflite_models import (
    SAME,
    VALID,
    TfliteModel,
    assert_matches,
    random_array,
    rngs,
    run_litert,
    run_micro,
)

QUANTIZATION = {"int8": (0.1, -7), "int16": (0.001, 0), "float32": (), "int32": ()}
dtypes = st.sampled_from(["int8", "int16", "float32"])


def shapes(min_rank=1, max_rank=4):
    return st.lists(st.integers(1, 5), min_size=min_rank, max_size=max_rank)


def one_operator(code, shape, *constants, dtype="int8", outputs=1, **options):
    model = TfliteModel()
    x = model.input(shape, dtype, *QUANTIZATION[dtype])
    model.op(code, [x, *map(model.constant, constants)], [model.like(x) for _ in range(outputs)], **options)
    return model


def an_axis(rng, rank):
    return int(rng.integers(-rank, rank))


@given(rngs, shapes(1, 5), dtypes)
def test_pad(rng, shape, dtype):
    assert_matches(one_operator("PAD", shape, rng.integers(0, 3, (len(shape), 2)).tolist(), dtype=dtype))


@given(rngs, shapes(), st.integers(-128, 127))
def test_pad_with_a_value(rng, shape, value):
    model = one_operator("PADV2", shape, rng.integers(0, 3, (len(shape), 2)).tolist())
    model.subgraph.operators[0].inputs.append(model.constant(np.int8(value), *QUANTIZATION["int8"]))
    assert_matches(model)


@given(rngs, shapes(), st.integers(0, 1))
def test_mirror_pad(rng, shape, mode):
    assert_matches(one_operator("MIRROR_PAD", shape, [rng.integers(0, n + mode, 2).tolist() for n in shape], mode=mode))


@given(rngs, shapes(1, 5), dtypes)
def test_transpose(rng, shape, dtype):
    assert_matches(one_operator("TRANSPOSE", shape, rng.permutation(len(shape)).tolist(), dtype=dtype))


@given(rngs, shapes())
def test_tile(rng, shape):
    assert_matches(one_operator("TILE", shape, rng.integers(1, 4, len(shape)).tolist()), run_litert)


@given(rngs, shapes(1, 5), st.integers(0, 4))
def test_broadcast_to(rng, shape, dropped):
    narrow = np.where(rng.random(len(shape)) < 0.5, shape, 1)[min(dropped, len(shape) - 1) :].tolist()
    assert_matches(one_operator("BROADCAST_TO", narrow, shape, version=2))


@given(shapes(4, 4), st.integers(1, 3))
def test_depth_and_space(shape, block):
    batch, height, width, channels = shape
    assert_matches(one_operator("DEPTH_TO_SPACE", (batch, height, width, channels * block**2), block_size=block))
    assert_matches(one_operator("SPACE_TO_DEPTH", (batch, height * block, width * block, channels), block_size=block))


@given(rngs, shapes(3, 4))
def test_space_and_batch(rng, shape):
    blocks, before = rng.integers(1, 4, len(shape) - 2), rng.integers(0, 3, len(shape) - 2)
    padding = np.stack([before, -(before + shape[1:-1]) % blocks], 1)
    assert_matches(one_operator("SPACE_TO_BATCH_ND", shape, blocks.tolist(), padding.tolist()), run_litert)
    crops = [rng.integers(0, (length + 1) // 2, 2).tolist() for length in blocks * shape[1:-1]]
    batches = (shape[0] * math.prod(blocks), *shape[1:])
    assert_matches(one_operator("BATCH_TO_SPACE_ND", batches, blocks.tolist(), crops))


@given(rngs, st.sampled_from([None, 1, 2]), st.sampled_from([VALID, VALID, VALID, SAME]))
def test_a_convolution_between_space_and_batch_becomes_a_dilated_one(rng, unit_axis, mode):
    count, model = 1 if unit_axis else 2, TfliteModel()
    lengths, blocks, (before, crop_before, crop_after) = (
        rng.integers(10, 14, count),
        rng.integers(2, 4, count),
        rng.integers(0, 2, (3, count)),
    )
    padding, crops = np.stack([before, -(before + lengths) % blocks], 1), np.stack([crop_before, crop_after], 1)
    size = np.insert(rng.integers(1, 4, count), unit_axis - 1, 1) if unit_axis else rng.integers(1, 4, count)
    x = model.input((1, *lengths, 3), "int8", 0.1, 5)
    x = model.op(
        "SPACE_TO_BATCH_ND", [x, model.constant(blocks.tolist()), model.constant(padding.tolist())], model.like(x)
    )
    if unit_axis:
        x = model.op("EXPAND_DIMS", [x, model.constant(unit_axis)], model.like(x))
    weights = model.constant(random_array(rng, (2, *size, 3), "int8"), [0.01, 0.02])
    inputs = [x, weights, model.constant([50, -50], [0.001, 0.002])]
    y = model.op("CONV_2D", inputs, model.tensor(scale=0.5), stride_h=1, stride_w=1, padding=mode)
    if unit_axis:
        y = model.op("SQUEEZE", [y], model.like(y), squeeze_dims=[unit_axis])
    model.op("BATCH_TO_SPACE_ND", [y, model.constant(blocks.tolist()), model.constant(crops.tolist())], model.like(y))
    names = {node.op.name for node in assert_matches(model, run_litert).nodes}
    assert ("transpose" in names) == (mode == SAME and size.max() > 1)


@given(rngs, shapes(1, 5), dtypes)
def test_slice(rng, shape, dtype):
    starts = rng.integers(0, shape)
    sizes = np.where(rng.random(len(shape)) < 0.3, -1, rng.integers(1, shape - starts + 1))
    assert_matches(one_operator("SLICE", shape, starts.tolist(), sizes.tolist(), dtype=dtype))


@given(rngs, shapes(), st.integers(0, 15), st.integers(0, 15), st.integers(0, 15))
def test_strided_slice(rng, shape, begin_mask, end_mask, shrink_mask):
    entries = []
    for axis, length in enumerate(shape):
        shrinks = shrink_mask >> axis & 1
        while True:
            begin, end = rng.integers(-length, length).item(), rng.integers(-length - 2, length + 2).item()
            step = 1 if shrinks else rng.choice([-2, -1, 1, 2, 3]).item()
            if (
                shrinks
                or range(length)[
                    None if begin_mask >> axis & 1 else begin : None if end_mask >> axis & 1 else end : step
                ]
            ):
                break
        entries.append((begin, end, step))
    masks = {"begin_mask": begin_mask, "end_mask": end_mask, "shrink_axis_mask": shrink_mask}
    assume(shrink_mask & (2 ** len(shape) - 1) != 2 ** len(shape) - 1)
    assert_matches(one_operator("STRIDED_SLICE", shape, *zip(*entries, strict=True), **masks))


@pytest.mark.parametrize(
    ("entries", "masks", "index"),
    [
        ([(0, 0, 1), (1, 3, 1)], {"ellipsis_mask": 1}, np.s_[..., 1:3]),
        ([(1, 2, 1), (0, 0, 1), (-1, 0, 1)], {"ellipsis_mask": 2, "shrink_axis_mask": 4}, np.s_[1:2, ..., -1]),
        ([(0, 0, 1), (1, 2, 1)], {"new_axis_mask": 1}, np.s_[None, 1:2]),
        ([(0, 1, 1), (1, 2, 1), (2, 2, 1)], {"offset": True}, np.s_[0:1, 1:3, 2:4]),
    ],
)
def test_strided_slice_with_rare_options(entries, masks, index):
    model = one_operator("STRIDED_SLICE", (2, 3, 4), *zip(*entries, strict=True), **masks)
    x = np.arange(24, dtype=np.int8).reshape(2, 3, 4)
    np.testing.assert_array_equal(evaluate(assert_matches(model, run_litert), [x])[0], x[index], strict=True)


@given(rngs, shapes())
def test_reverse(rng, shape):
    assert_matches(one_operator("REVERSE_V2", shape, [int(rng.integers(len(shape)))]))


@given(rngs, shapes(), st.integers(1, 3))
def test_split(rng, shape, count):
    model, axis = TfliteModel(), an_axis(rng, len(shape))
    shape[axis] *= count
    x = model.input(shape, scale=0.1)
    model.op("SPLIT", [model.constant(axis), x], [model.like(x) for _ in range(count)], num_splits=count)
    assert_matches(model)


@given(rngs, shapes(), shapes())
def test_split_v(rng, shape, sizes):
    axis = an_axis(rng, len(shape))
    shape[axis], sizes[rng.integers(len(sizes))] = sum(sizes), -1
    assert_matches(one_operator("SPLIT_V", shape, sizes, axis, outputs=len(sizes), num_splits=len(sizes)))


@given(rngs, shapes(2), dtypes)
def test_unpack(rng, shape, dtype):
    axis = an_axis(rng, len(shape))
    assert_matches(one_operator("UNPACK", shape, dtype=dtype, outputs=shape[axis], num=shape[axis], axis=axis))


@given(rngs, shapes(), st.integers(1, 4), dtypes)
def test_pack(rng, shape, count, dtype):
    model = TfliteModel()
    parts = [model.input(shape, dtype, *QUANTIZATION[dtype]) for _ in range(count)]
    model.op("PACK", parts, model.like(parts[0]), values_count=count, axis=an_axis(rng, len(shape) + 1))
    assert_matches(model)


@given(rngs, shapes(1, 5), shapes(), dtypes)
def test_concatenation(rng, shape, lengths, dtype):
    model, axis, parts = TfliteModel(), an_axis(rng, len(shape)), []
    for length in lengths:
        shape[axis] = length
        parts.append(model.input(shape, dtype, *QUANTIZATION[dtype]))
    model.op("CONCATENATION", parts, model.like(parts[0]), axis=axis)
    assert_matches(model)


@given(rngs, shapes(), shapes(1, 2))
def test_gather(rng, shape, index_shape):
    model, axis = TfliteModel(), an_axis(rng, len(shape))
    x = model.input(shape, scale=0.1)
    model.op("GATHER", [x, model.input(index_shape, "int32")], model.like(x), axis=axis)
    steps = [[random_array(rng, shape, "int8"), rng.integers(0, shape[axis], index_shape, np.int32)]]
    assert_matches(model, steps=steps)


def test_embedding_lookup():
    model = TfliteModel()
    table = model.constant(random_array(np.random.default_rng(0), (9, 4), "int8"), 0.1)
    model.op("EMBEDDING_LOOKUP", [model.input((3,), "int32"), table], model.like(table))
    assert_matches(model, steps=[[np.int32([8, 0, 3])]])


@given(rngs, shapes())
def test_reshape_squeeze_and_expand(rng, shape):
    shuffled = rng.permutation(shape).tolist()
    shuffled[rng.integers(len(shape))] = -1
    assert_matches(one_operator("RESHAPE", shape, shuffled))
    assert_matches(one_operator("RESHAPE", shape, new_shape=shuffled))
    assert_matches(one_operator("EXPAND_DIMS", shape, an_axis(rng, len(shape) + 1)))
    for axes in ([], [0], [-1, 0]):
        assert_matches(one_operator("SQUEEZE", (1, 2, *shape, 1), squeeze_dims=axes))


def test_shape_arithmetic_becomes_a_constant_and_stored_shapes_are_not_trusted():
    model = TfliteModel()
    x = model.input((2, 3, 4), scale=0.1)
    shape = model.op("SHAPE", [x], model.tensor("int32"), out_type=2)
    bounds = map(model.constant, ([0], [1], [1]))
    batch = model.op("STRIDED_SLICE", [shape, *bounds], model.tensor("int32", shape=()), shrink_axis_mask=1)
    flat = model.op("PACK", [batch, model.constant(12)], model.tensor("int32", shape=(2,)), values_count=2)
    model.op("RESHAPE", [x, flat], model.like(x, shape=(1, 1)))
    assert [(node.op.name, node.output.shape) for node in assert_matches(model, run_litert).nodes] == [
        ("reshape", (2, 12))
    ]


@pytest.mark.parametrize(
    ("code", "constants"),
    [
        ("FILL", ([2, 3], 7)),
        ("RANGE", (9, 2, -3)),
        ("ZEROS_LIKE", ([[1, 2]],)),
        ("BROADCAST_ARGS", ([3, 1], [2, 1, 4])),
        ("REDUCE_PROD", ([2, 3, 4], [0])),
        ("RANK", ([[1, 2]],)),
    ],
)
def test_operators_that_make_constants(code, constants):
    model = TfliteModel()
    model.op(code, list(map(model.constant, constants)), model.tensor("int32"))
    assert not assert_matches(model, run_litert).nodes


def test_an_output_with_another_scale_keeps_its_bytes():
    model = TfliteModel()
    x = model.input((2, 3), scale=0.1)
    model.op("TRANSPOSE", [x, model.constant([1, 0])], model.tensor(scale=0.2, zero_point=3))
    (y,) = assert_matches(model, run_micro).outputs.values()
    assert (y.type.scale, y.type.zero_point) == (np.float32(0.2), 3)
