import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aotc.ir import DType, Range, TensorType, Value, row_count
from aotc.ops.indexing import Gather
from aotc.ops.movement import Pad
from aotc.ops.ranges import output_range
from aotc.ops.reference import apply
from tests.support.movements import KINDS, random_movement

each_kind = pytest.mark.parametrize("kind", KINDS)
seeds = st.integers(0, 2**32)


def generate(kind, seed):
    rng = np.random.default_rng(seed)
    op, types = random_movement(kind, rng)
    return rng, op, [Value(type, rng.integers(-9, 9, type.shape).astype(type.dtype.numpy)) for type in types]


def by_row(value):
    return value.data.reshape(row_count(value.type.shape), -1)


@each_kind
@given(seeds)
def test_a_row_depends_only_on_the_rows_that_it_needs(kind, seed):
    rng, op, operands = generate(kind, seed)
    spans = op.rows_needed(*(operand.type for operand in operands))
    if spans is None:
        return
    (expected,) = apply(op, *operands)
    row = rng.integers(row_count(expected.type.shape))
    for operand, span in zip(operands, spans, strict=True):
        by_row(operand)[: span.first[row]] = by_row(operand)[span.end[row] :] = 100
    np.testing.assert_array_equal(by_row(apply(op, *operands)[0])[row], by_row(expected)[row])


@each_kind
@given(seeds)
def test_ranges_hold_the_output(kind, seed):
    _, op, operands = generate(kind, seed)
    bounds, actual = output_range(op, *map(Range.of, operands)), Range.of(apply(op, *operands)[0])
    assert (bounds.low <= actual.low).all() and (actual.high <= bounds.high).all()
    assert bounds.low.min() >= -9 and bounds.high.max() < 9


@each_kind
@given(seeds)
def test_relayout_transposes_the_output(kind, seed):
    rng, op, operands = generate(kind, seed)
    relayout = op.relayout(tuple(rng.permutation(operands[0].type.rank).tolist()), *(each.type for each in operands))
    if relayout is None:
        return
    moved = [x.data.transpose(order) if order else x.data for x, order in zip(operands, relayout.inputs, strict=True)]
    (got,) = apply(relayout.op, *(Value(x.type.with_shape(y.shape), y) for x, y in zip(operands, moved, strict=True)))
    np.testing.assert_array_equal(got.data, apply(op, *operands)[0].data.transpose(relayout.outputs[0]))


def test_padding_rows_need_nothing():
    (spans,) = Pad(padding=((1, 2), (0, 0))).rows_needed(TensorType((2, 3), DType.INT8))
    assert (spans.first.tolist(), spans.end.tolist()) == ([0, 0, 1, 2, 2], [0, 1, 2, 2, 2])


def test_gather_stays_inside_its_input():
    x = Value(TensorType((3,), DType.INT8), np.int8([10, 20, 30]))
    indices = Value(TensorType((4,), DType.INT32), np.int32([-1, -4, 3, 2**31 - 1]))
    assert apply(Gather(), x, indices)[0].data.tolist() == [30, 10, 30, 30]
