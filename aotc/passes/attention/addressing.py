"""Folds the reshapes, transposes and slices before a product into its addressing."""

from collections.abc import Iterator

import numpy as np

from aotc.ir import Array, DType, Graph, Node, Op, Tensor, TensorType, Value
from aotc.ops.matmul import MatMul, MatrixProduct, Strided, StridedMatMul
from aotc.ops.movement import Reshape, Slice, Transpose
from aotc.passes.rewrite import Rewriter, rewrite


def fold_into_products(graph: Graph) -> Graph:
    """A copy stays if the product would otherwise find no neighbouring elements to load together."""

    def fold(rewriter: Rewriter, node: Node) -> Tensor | None:
        if not (type(op := node.op) is MatMul or type(op) is StridedMatMul):
            return None
        vectors, matrices = op.factors(*node.input_types)
        a, vectors = _furthest(rewriter, node.inputs[0], vectors, dense_axes=1)
        b, matrices = _furthest(rewriter, node.inputs[1], matrices, dense_axes=2)
        if (a, b) == node.inputs:
            return None
        return rewriter.add(strided_product(op, vectors, matrices), a, b, name=node.output.name)

    return rewrite(graph, fold)


def strided_product(op: MatrixProduct, vectors: Strided, matrices: Strided) -> StridedMatMul:
    return StridedMatMul(
        scale=op.scale,
        zero_point=op.zero_point,
        rounding=op.rounding,
        shape=(*vectors.shape[:-1], matrices.shape[-1]),
        depth=vectors.shape[-1],
        a_start=vectors.start,
        a_steps=vectors.steps,
        b_start=matrices.start,
        b_steps=matrices.steps,
    )


def positions(x: Tensor) -> Array:
    return np.arange(x.type.elements, dtype=np.int32).reshape(x.shape)


def moved(op: Op, indices: Array) -> Array:
    return np.asarray(op.evaluate(Value(TensorType(indices.shape, DType.INT32), indices)))


def as_strided(indices: Array, shape: tuple[int, ...]) -> Strided | None:
    """The start and the steps that give these positions, which broadcast to `shape`, if there are any."""
    start = int(indices.flat[0])
    steps = tuple(int(indices.take(min(1, n - 1), axis).flat[0]) - start for axis, n in enumerate(indices.shape))
    fitted = start + np.tensordot(steps, np.indices(indices.shape), 1)
    return Strided(shape, start, steps) if min(steps) >= 0 and (fitted == indices).all() else None


def _furthest(rewriter: Rewriter, x: Tensor, factor: Strided, dense_axes: int) -> tuple[Tensor, Strided]:
    """The earliest tensor in which the factor lies with a step of 1 along one of so many last axes."""
    found = x, factor
    for source, indices in _sources(rewriter, x, factor.of(positions(x))):
        strided = as_strided(indices, factor.shape)
        if strided and min(strided.steps[-dense_axes:]) <= 1:
            found = source, strided
    return found


def _sources(rewriter: Rewriter, x: Tensor, indices: Array) -> Iterator[tuple[Tensor, Array]]:
    """Each tensor that `x` was moved from, and where those of its elements lie there."""
    while (producer := rewriter.producers.get(x)) and type(producer.op) in (Reshape, Slice, Transpose):
        (x,) = producer.inputs
        indices = moved(producer.op, positions(x)).ravel()[indices]
        yield x, indices
