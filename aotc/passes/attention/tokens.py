"""Makes the tokens the rows of attention.

Models give scores as `[batch, head, token, key]`, in which a row is a head's whole matrix, and then transpose the
result. As `[batch, token, head, key]` each token's scores can be computed, normalised and used before the next
one's, and the result is in the order that the next layer wants.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from aotc.ir import Graph, Node, Shape, Tensor
from aotc.ops.matmul import MatMul, Strided
from aotc.ops.movement import Reshape, Transpose
from aotc.ops.rearrangement import strides
from aotc.passes.attention.addressing import as_strided, moved, positions, strided_product
from aotc.passes.reshapes import reshaped, simplify_reshapes
from aotc.passes.rewrite import Rewriter, rewrite

_SWAP = (0, 2, 1, 3)  # of heads and tokens
_LONGEST_CHAIN = 32  # of nodes from one product to the next


@dataclass(frozen=True)
class _Heads:
    """How the axes before the tokens divide."""

    batch: int
    heads: int
    tokens: int

    def holds(self, x: Tensor) -> bool:
        is_shaped = x.type.rank >= 2 and x.shape[-2] == self.tokens and x.type.scales.size == 1
        return is_shaped and math.prod(x.shape[:-2]) == self.batch * self.heads

    def divided(self, shape: Shape, broadcast_to: Shape) -> Shape | None:
        """As `[batch, head, token, last]`, any of which may be 1. None if that cannot say where it repeats."""
        shape = (1,) * (len(broadcast_to) - len(shape)) + shape
        for cut in range(len(shape) - 1):
            batch, heads = math.prod(shape[:cut]), math.prod(shape[cut:-2])
            if math.prod(broadcast_to[:cut]) == self.batch and batch in (1, self.batch) and heads in (1, self.heads):
                return batch, heads, *shape[-2:]
        whole = {1: (1, 1), self.batch * self.heads: (self.batch, self.heads)}.get(math.prod(shape[:-2]))
        return whole and (*whole, *shape[-2:])


@dataclass
class _Plan:
    heads: dict[Tensor, _Heads] = field(default_factory=dict)  # of the tensors to compute by token
    endings: dict[Tensor, Tensor] = field(default_factory=dict)  # the product that each of these only puts so


def order_by_token(graph: Graph) -> Graph:
    """Runs before fusion."""
    plan = _plan(graph)
    if not plan.heads:
        return graph
    twins: dict[Tensor, Tensor] = {}  # by the tensors of the old graph

    def reorder(rewriter: Rewriter, node: Node) -> Tensor | None:
        y = node.outputs[0]
        if y in plan.endings:
            return reshaped(rewriter, twins[plan.endings[y]], y.shape)
        if not (heads := plan.heads.get(y)):
            return None
        old = graph.producers[y].inputs
        twins[y] = _twin(rewriter, node, heads, [twins.get(x) if plan.heads.get(x) == heads else None for x in old])
        return reshaped(rewriter, _swapped(rewriter, twins[y]), y.shape)  # dead, unless something else reads it

    return simplify_reshapes(rewrite(graph, reorder))


def _plan(graph: Graph) -> _Plan:
    plan, readers = _Plan(), defaultdict(list)
    for node in graph.nodes:
        for x in node.inputs:
            readers[x].append(node)
    for node in reversed(graph.nodes):
        if type(node.op) is not MatMul or node.output in plan.heads:
            continue
        y = x = node.output
        while graph.uses[x] == 1 and readers[x] and type(readers[x][0].op) is Reshape:
            x = readers[x][0].output
        ending = next((each for each in readers[x] if graph.uses[x] == 1 and type(each.op) is Transpose), None)
        swapped = ending and _swapped_heads(y, ending)
        heads = swapped or _Heads(math.prod(y.shape[:-2]), 1, y.shape[-2])
        if not _factors(node, heads):
            continue
        scores = _Scores(graph, heads, plan).leading_to(node, _LONGEST_CHAIN)
        if ending and swapped:
            plan.endings[ending.output] = y
        if swapped or (scores and any(each.type.rank > 3 for each in (y, *scores))):
            plan.heads |= dict.fromkeys((y, *scores), heads)
    return plan


def _swapped_heads(y: Tensor, transpose: Node) -> _Heads | None:
    """If all that a transpose of `y`, however reshaped, does is to swap its heads and its tokens."""
    count, indices = math.prod(y.shape[:-2]), moved(transpose.op, positions(transpose.inputs[0])).ravel()
    divisors = [each for each in range(2, count + 1) if count % each == 0]
    # With one token any would do, and the transpose's own axis is the one that the operands divide by.
    for heads in sorted(divisors, key=lambda each: (each,) != transpose.inputs[0].shape[-3:-2]):
        if np.array_equal(positions(y).reshape(-1, heads, *y.shape[-2:]).transpose(_SWAP).ravel(), indices):
            return _Heads(count // heads, heads, y.shape[-2])
    return None


class _Scores:
    """Finds what is computed from an earlier product, vector by vector, on the way to a later one's first operand."""

    def __init__(self, graph: Graph, heads: _Heads, plan: _Plan) -> None:
        self.graph, self.heads, self.plan = graph, heads, plan
        self._found: dict[Tensor, set[Tensor]] = {}

    def leading_to(self, product: Node, reach: int) -> set[Tensor]:
        is_plain = type(product.op) is MatMul and not product.op.transpose_a
        return self._of(product.inputs[0], reach) if is_plain else set()

    def _of(self, x: Tensor, reach: int) -> set[Tensor]:
        if x not in self._found:
            node = self.graph.producers.get(x)
            is_open = node and reach and len(node.outputs) == 1 and self.heads.holds(x) and x not in self.plan.heads
            self._found[x] = self._through(node, reach - 1) if node and is_open else set()
        return self._found[x]

    def _through(self, node: Node, reach: int) -> set[Tensor]:
        y = node.output
        if type(node.op) is MatMul:
            return {y, *self.leading_to(node, reach)} if _factors(node, self.heads) else set()
        if type(node.op) is not Reshape:
            fit = all(x.type.scales.size == 1 and self.heads.divided(x.shape, y.shape) for x in node.inputs)
            if not (fit and node.op.along_last_axis(*node.input_types)):
                return set()
        earlier = set[Tensor]().union(*(self._of(x, reach) for x in node.inputs))
        return {y, *earlier} if earlier else set()


def _factors(node: Node, heads: _Heads) -> list[Strided] | None:
    """Those of a product whose output is by token. None if the operands broadcast across the heads' division."""
    assert type(node.op) is MatMul
    found, axes = [], node.output.type.rank - 2
    for shape, _, steps in node.op.factors(*node.input_types):
        starts = np.tensordot(steps[:axes], np.indices(shape[:axes]), 1).astype(int).reshape(heads.batch, heads.heads)
        if not (outer := as_strided(starts, starts.shape)):
            return None
        shape = (heads.batch, heads.tokens, heads.heads, *shape[axes + 1 :])
        found.append(Strided(shape, 0, (outer.steps[0], steps[axes], outer.steps[1], *steps[axes + 1 :])))
    return found


def _twin(rewriter: Rewriter, node: Node, heads: _Heads, twins: list[Tensor | None]) -> Tensor:
    """The node's output by token, from those of its operands that are so already."""
    op, y = node.op, node.output
    if type(op) is MatMul:
        factors = _factors(node, heads)
        assert factors
        vectors, matrices = factors
        a = node.inputs[0]
        if twins[0] and not op.transpose_a:
            a, vectors = twins[0], Strided(twins[0].shape, 0, tuple(strides(twins[0].shape)))
        return rewriter.add(strided_product(op, vectors, matrices), a, node.inputs[1], name=y.name)
    if type(op) is Reshape:
        assert twins[0]
        return twins[0]
    operands = [
        twin or _swapped(rewriter, reshaped(rewriter, x, heads.divided(x.shape, y.shape) or ()))
        for x, twin in zip(node.inputs, twins, strict=True)
    ]
    along = op.along_last_axis(*node.input_types)
    assert along
    return rewriter.add(along, *operands, name=y.name)


def _swapped(rewriter: Rewriter, x: Tensor) -> Tensor:
    shape = tuple(x.shape[axis] for axis in _SWAP)
    if 1 in x.shape[1:3]:
        return reshaped(rewriter, x, shape)
    if x.data is not None:
        return Tensor(x.name, x.type.with_shape(shape), x.data.transpose(_SWAP).copy())
    return rewriter.add(Transpose(permutation=_SWAP), x, name=x.name)
