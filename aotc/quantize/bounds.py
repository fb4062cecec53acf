"""What can be known of a float tensor from the quantized tensors that it is computed from."""

import itertools

import numpy as np

from aotc.ir import Array, GraphBuilder, Tensor, Value
from aotc.ops.conversion import Dequantize
from aotc.ops.movement import Movement, Pad, Transpose
from aotc.ops.plain import Arithmetic, Extremum, Operation
from aotc.ops.pool import MaxPool
from aotc.ops.reduction import ExtremeValue, Mean
from aotc.ops.reference import apply
from aotc.ops.rescaling import is_narrow

_SAMPLES = 256
_MAX_DEPTH = 32  # nodes; float stretches between quantized tensors are short
_GREATEST_AT_CORNERS = (Operation.ADD, Operation.SUB, Operation.MUL, Operation.PRELU)


class Samples:
    """Follows a tensor back to its dequantizes, and evaluates it on values spread over their ranges."""

    def __init__(self, builder: GraphBuilder, count: int = _SAMPLES) -> None:
        self._builder, self._count = builder, count
        self._known: dict[Tensor, tuple[Tensor | None, Array] | None] = {}

    def greatest_magnitude(self, x: Tensor) -> float:
        """NaN if it is not known."""
        found = self._of(x)
        return float(np.abs(found[1]).max()) if found else np.nan

    def is_a_table(self, x: Tensor) -> bool:
        """Whether each element depends on just one element of one 8-bit tensor."""
        return bool((source := self.source(x)) and source.type.dtype.size == 1)

    def source(self, x: Tensor) -> Tensor | None:
        """The quantized tensor on just one element of which each element depends, if there is one."""
        found = self._of(x)
        return found[0] if found else None

    def values(self, x: Tensor) -> Array:
        """For the samples of its `source`, least first."""
        found = self._of(x)
        assert found is not None
        return found[1]

    def _of(self, x: Tensor, depth: int = 0) -> tuple[Tensor | None, Array] | None:
        """Possible values. With a tensor, they are the results for its values in order; without, only their range."""
        if x not in self._known:
            self._known[x] = self._find(x, depth) if depth < _MAX_DEPTH else None
        return self._known[x]

    def _find(self, x: Tensor, depth: int) -> tuple[Tensor | None, Array] | None:
        if x.data is not None:
            return None, x.data.ravel()
        node = self._builder.producers.get(x)
        if node and isinstance(node.op, Dequantize) and is_narrow((source := node.inputs[0]).type):
            stored = np.linspace(*source.type.dtype.limits, self._count).astype(source.type.dtype.numpy)
            return source, apply(node.op, _vector(source, stored))[0].data
        operands = [self._of(each, depth + 1) for each in node.inputs] if node else [None]
        if node is None or None in operands:
            return None
        op, found = node.op, list(filter(None, operands))
        values, sources = [each for _, each in found], {source for source, each in found if source or each.size > 1}
        if op.elementwise and len(sources) == 1 and (None not in sources or len(values) == 1):
            return sources.pop(), apply(op, *map(_vector, node.inputs, values))[0].data
        if isinstance(op, Movement | Transpose | Mean | ExtremeValue | MaxPool):
            return None, _spread(np.concatenate([*values, [op.fill(x.type)] if isinstance(op, Pad) else []]))
        if isinstance(op, Extremum) or (isinstance(op, Arithmetic) and op.operation in _GREATEST_AT_CORNERS):
            corners = np.array(list(itertools.product(*((each.min(), each.max()) for each in values))))
            return None, _spread(apply(op, *map(_vector, node.inputs, corners.T))[0].data)
        return None


def _vector(like: Tensor, data: Array) -> Value:
    return Value(like.type.with_shape(data.shape), data)


def _spread(values: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.linspace(min(values.min(), 0), max(values.max(), 0), _SAMPLES, dtype=np.float32)
