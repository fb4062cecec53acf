"""What a kernel may give where it need not equal the reference: float sums, and functions of the C library."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from aotc.ir import Array, Graph, Node, Op, Tensor, Value
from aotc.ops.float_error import sum_error
from aotc.ops.fused import Fused, unfuse
from aotc.ops.loop import Compute, Loop
from aotc.ops.reference import Reference, apply

_SHAKEN_PAIRS = 3


@dataclass(frozen=True, eq=False)
class Allowed:
    """The reference's result, and inclusive bounds on a kernel's."""

    expected: Array
    low: Array
    high: Array
    is_free: Array  # where nothing can be said, as after an overflow

    @classmethod
    def exactly(cls, expected: Array) -> Self:
        return cls(expected, expected, expected, np.zeros(expected.shape, bool))

    def widened(self, error: Array | float) -> "Allowed":
        is_free, dtype = self.is_free | ~np.isfinite(error), self.expected.dtype
        with np.errstate(all="ignore"):
            low, high = (each.astype(np.float64) + sign * error for each, sign in ((self.low, -1), (self.high, 1)))
            if dtype.kind == "f":
                low, high = low.astype(dtype), high.astype(dtype)
        return Allowed(self.expected, np.asarray(low), np.asarray(high), np.asarray(is_free))

    def rules_out(self, got: Array) -> Array:
        """A mask. NaN equals NaN, since cores differ in which one they make."""
        is_inside = (got == self.expected) | ((self.low <= got) & (got <= self.high))
        return np.asarray(~(is_inside | self.is_free | (np.isnan(got) & np.isnan(self.expected))))


def is_exact(*nodes: Node) -> bool:
    return all(stage.op.is_exact(*stage.input_types) for node in nodes for stage in unfuse(node))


def allowed_results(op: Op, operands: Sequence[Value]) -> list[Allowed]:
    """For one kernel that was given these operands."""
    if type(op) is Loop:
        return _allowed_of_loop(op, [each.data for each in operands])
    (first, share), *later = op.split_operands(operands) if isinstance(op, Fused) else [(op, operands)]
    values = apply(first, *share)
    results = [Allowed.exactly(each.data) for each in values]
    if first.is_exact(*(each.type for each in share)):
        terms = 0
    else:
        terms = first.multiplications(*(each.type for each in share)) // values[0].type.elements
        results = [each.widened(error) for each, error in zip(results, _errors(first, share), strict=True)]
    for stage, others in later:
        results = [_after(stage, values[0], results[0], others, terms)]
        values = apply(stage, values[0], *others)
    return results


def _allowed_of_loop(loop: Loop, operands: Sequence[Array]) -> list[Allowed]:
    """Each step feeds on the errors of those before it, out of sight, so this is an estimate as `Spread` is."""
    expected = loop.run(operands)
    if loop.is_exact():
        return [Allowed.exactly(each) for each in expected]
    runs = [loop.run(operands, compute) for compute in _shakers()]
    return [_spanning(*each) for each in zip(loop.body.outputs.values(), expected, *runs, strict=True)]


def _errors(op: Op, operands: Sequence[Value]) -> tuple[Array, ...]:
    with np.errstate(all="ignore"):
        errors = op.rounding_error(*operands)
    return errors if isinstance(errors, tuple) else (errors,)


def _after(stage: Op, x: Value, before: Allowed, others: Sequence[Value], terms: int) -> Allowed:
    """A later stage works on each element alone. Over so short a span it has its extremes at the ends, or at zero."""
    inputs = x.data, before.low, before.high, np.clip(np.zeros_like(x.data), before.low, before.high)
    samples = np.array([apply(stage, Value(x.type, np.asarray(each)), *others)[0].data for each in inputs])
    is_nan = np.isnan(samples)
    is_free = before.is_free | (is_nan.any(0) & ~is_nan.all(0))
    result = Allowed(samples[0, ...], np.asarray(samples.min(0)), np.asarray(samples.max(0)), is_free)
    if terms and stage.bias_axis(x.type) is not None:  # it is one more term, and may be the first
        bias = apply(stage, Value(x.type, np.zeros_like(x.data)), *others)[0].data
        return result.widened(sum_error(np.abs(bias.astype(np.float64)), terms))
    is_rounded = not stage.is_exact(x.type, *(each.type for each in others))
    return result.widened(*_errors(stage, [x, *others])) if is_rounded else result


class Spread:
    """How far rounding can move a whole model's outputs, as seen by shaking each layer's results by their bounds.

    It is an estimate, where `allowed_results` is a bound. Bounds that are carried through many layers say nothing.
    State is carried from one run to the next.
    """

    def __init__(self, graph: Graph) -> None:
        self._reference = Reference(graph)
        self._shaken = [Reference(graph, compute) for compute in _shakers()]

    def run(self, inputs: Sequence[Array]) -> list[Allowed]:
        runs = [each.run(inputs) for each in (self._reference, *self._shaken)]
        return [_spanning(*each) for each in zip(self._reference.graph.outputs.values(), *runs, strict=True)]


def _spanning(tensor: Tensor, expected: Array, *shaken: Array) -> Allowed:
    """Real numbers get one tolerance for the whole tensor. A label may be anything if shaking changes it."""
    if not tensor.type.quant and expected.dtype.kind != "f":
        return Allowed(expected, expected, expected, (np.array(shaken) != expected).any(0))
    samples = np.array([expected, *shaken], np.float64)
    is_finite = np.isfinite(samples).all(0)
    moves = np.abs(np.where(is_finite, samples, 0) - np.where(is_finite, expected, 0))
    return Allowed.exactly(expected).widened(np.where(is_finite, 2 * moves.max(), np.nan))


def _shakers() -> list[Compute]:
    return [partial(_shaken, np.random.default_rng(seed), sign) for seed in range(_SHAKEN_PAIRS) for sign in (-1, 1)]


def _noise(rng: np.random.Generator, x: Value) -> Array:
    return np.asarray(rng.choice([-1, 1], x.type.shape) * rng.uniform(1, 2, x.type.shape))


def _shaken(rng: np.random.Generator, sign: int, op: Op, *operands: Value) -> tuple[Value, ...]:
    if type(op) is Loop:
        arrays = op.run([each.data for each in operands], partial(_shaken, rng, sign))
        return tuple(map(Value, op.output_types(*(each.type for each in operands)), arrays))
    results: tuple[Value, ...] = ()
    for stage, share in op.split_operands(operands) if isinstance(op, Fused) else [(op, operands)]:
        inputs = (*results, *share)
        results = apply(stage, *inputs)
        if not stage.is_exact(*(each.type for each in inputs)):
            with np.errstate(all="ignore"):
                results = tuple(
                    Value(x.type, np.asarray(x.data + sign * _noise(rng, x) * error, np.float32))
                    for x, error in zip(results, _errors(stage, inputs), strict=True)
                )
    return results
