"""The row, layout and range rules of the arithmetic operators agree with their references."""

import itertools

import numpy as np
import pytest

from aotc.ir import DType, Range, Value, row_count
from aotc.ops.movement import Transpose
from aotc.ops.ranges import output_range
from aotc.ops.reference import apply
from tests.support.arithmetic_cases import ALL, draw, values


@pytest.fixture(params=ALL, ids=lambda family: family.__name__)
def cases(request):
    rng = np.random.default_rng(0)
    nodes = [draw(request.param, rng).nodes[-1] for _ in range(40)]
    return [
        (rng, node.op, [x.value if x.is_constant else Value(x.type, values(rng, x.type)) for x in node.inputs])
        for node in nodes
    ]


def by_rows(data):
    return data.reshape(row_count(data.shape), -1)


def test_a_row_depends_only_on_the_rows_that_it_needs(cases):
    for rng, op, operands in cases:
        if not (spans := op.rows_needed(*(x.type for x in operands))):
            continue
        expected = by_rows(apply(op, *operands)[0].data)
        row, disturbed = rng.integers(len(expected)), []
        for x, needed in zip(operands, spans, strict=True):
            data, kept = values(rng, x.type), slice(needed.first[row], needed.end[row])
            by_rows(data)[kept] = by_rows(x.data)[kept]
            disturbed.append(Value(x.type, data))
        np.testing.assert_array_equal(by_rows(apply(op, *disturbed)[0].data)[row], expected[row], str(op))


def transposed(x, permutation):
    if permutation is None:
        return x
    if missing := len(permutation) - x.type.rank:
        shape = (1,) * missing + x.type.shape
        x = Value(x.type.with_shape(shape), x.data.reshape(shape))
    return apply(Transpose(permutation=permutation), x)[0]


def test_another_layout_gives_the_same_results(cases):
    for rng, op, operands in cases:
        if operands[0].type.dtype is DType.FLOAT32 and op.name in ("sum", "mean"):
            operands = [Value(operands[0].type, np.rint(operands[0].data))]  # the order of the additions changes
        permutations = list(itertools.permutations(range(operands[0].type.rank)))
        for index in rng.permutation(len(permutations))[:24]:
            if moved := op.relayout(permutations[index], *(x.type for x in operands)):
                (got,) = apply(moved.op, *map(transposed, operands, moved.inputs))
                expected = transposed(apply(op, *operands)[0], moved.outputs[0])
                assert got.type == expected.type
                np.testing.assert_array_equal(got.data, expected.data, str(op))


def test_results_stay_within_their_range(cases):
    for rng, op, operands in cases:
        for index, x in enumerate(operands):
            if x.type.dtype.is_integer and x.type.dtype.size <= 2:  # a narrow range is the harder test
                data = x.data.clip(*sorted(rng.integers(*x.type.dtype.limits, 2))).astype(x.data.dtype)
                operands[index] = Value(x.type, data)
        (result,), bounds = apply(op, *operands), output_range(op, *map(Range.of, operands))
        if result.type.dtype not in (DType.FLOAT32, DType.UINT64):  # which have no ranges
            assert ((bounds.low <= result.data) & (result.data <= bounds.high)).all(), op
