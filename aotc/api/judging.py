"""Decides whether a device's outputs are right: bit for bit, or for float sums layer by layer."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from aotc.api.float_tracing import trace_floats
from aotc.api.tracing import Culprit, WrongElement, first_wrong, trace
from aotc.compiler.pipeline import Build
from aotc.data import Cases
from aotc.device.agent import Agent
from aotc.ir import Array, Tensor
from aotc.ops.tolerance import Allowed, Spread, is_exact

# Outputs this near to the reference's need no closer look.
_NEAR_STEPS, _NEAR_SHARE = 1, 1e-4


class Fault(NamedTuple):
    output: WrongElement | None
    culprit: Culprit | None


class Judge:
    """Takes the cases in order."""

    def __init__(self, built: Build, agent: Agent, cases: Cases, is_sequence: bool) -> None:
        self._built, self._agent, self._cases, self._is_sequence = built, agent, cases, is_sequence
        self._outputs = [replace(tensor, name=name) for name, tensor in built.graph.outputs.items()]
        self._spread, self._spread_cases = Spread(built.graph), 0
        self.is_exact = is_exact(*built.program.graph.nodes)

    def leading_to(self, index: int) -> range:
        """The cases that this one's outputs depend on."""
        return range(self._cases.sequence_start(index) if self._is_sequence else index, index + 1)

    def fault(self, index: int, got: Sequence[Array], expected: Sequence[Array]) -> Fault | None:
        """Rounding errors that each layer may make can add up, tip a label, or cancel most of an output."""
        near = map(Allowed.exactly, expected) if self.is_exact else map(_near, expected, self._outputs)
        if not (wrong := self._first_wrong(got, near)):
            return None
        if self.is_exact:
            return Fault(wrong, self.culprit(index))
        culprit, stepped = trace_floats(self._built, self._agent, self._inputs(index))
        if culprit or self._first_wrong(got, map(Allowed.exactly, stepped)):
            return Fault(wrong, culprit)
        # The layers are those that the passes made, so the model as imported has the last word.
        wrong = self._first_wrong(got, self._spread_at(index))
        return Fault(wrong, None) if wrong else None

    def culprit(self, index: int) -> Culprit | None:
        if self.is_exact:
            return trace(self._built, self._agent, self._inputs(index))
        return trace_floats(self._built, self._agent, self._inputs(index)).culprit

    def _inputs(self, index: int) -> list[Sequence[Array]]:
        return [self._cases.case(each) for each in self.leading_to(index)]

    def _spread_at(self, index: int) -> list[Allowed]:
        if not self._is_sequence:
            return Spread(self._built.graph).run(self._cases.case(index))
        if (start := self._cases.sequence_start(index)) >= self._spread_cases:
            self._spread, self._spread_cases = Spread(self._built.graph), start
        for earlier in range(self._spread_cases, index):
            self._spread.run(self._cases.case(earlier))
        self._spread_cases = index + 1
        return self._spread.run(self._cases.case(index))

    def _first_wrong(self, got: Sequence[Array], allowed: Iterable[Allowed]) -> WrongElement | None:
        found = (
            first_wrong(each.rules_out(values), values, each.expected, tensor)
            for values, each, tensor in zip(got, allowed, self._outputs, strict=True)
        )
        return next(filter(None, found), None)


def _near(expected: Array, tensor: Tensor) -> Allowed:
    if expected.dtype.kind == "f":
        greatest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
        return Allowed.exactly(expected).widened(_NEAR_SHARE * greatest)
    return Allowed.exactly(expected).widened(_NEAR_STEPS) if tensor.type.quant else Allowed.exactly(expected)
