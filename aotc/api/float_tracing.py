"""Holds each layer of a model with float sums to its error bound, from the device's own inputs to it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aotc.api.devices import layer_of
from aotc.api.tracing import Culprit, final_writes, first_wrong
from aotc.compiler.pipeline import Build
from aotc.device.agent import Agent
from aotc.device.protocol import Region
from aotc.ir import Array, Tensor, Value
from aotc.kernels.tasks import Advance
from aotc.ops.tolerance import allowed_results

_NEVER = -1


class FloatTrace(NamedTuple):
    culprit: Culprit | None
    outputs: list[Array]  # of the run that was stepped


class _Recording:
    """Each tensor as the device had it, and the step that wrote each of its bytes."""

    def __init__(self, build: Build) -> None:
        self._views = build.program.lowered.views
        self._roots: dict[Tensor, tuple[Array, Array]] = {}

    def store(self, tensor: Tensor, data: bytes, offset: int = 0, step: int = _NEVER) -> None:
        contents, steps = (each[offset : offset + len(data)] for each in self._bytes(tensor))
        contents[:], steps[:] = np.frombuffer(data, np.uint8), step

    def value(self, tensor: Tensor) -> Value:
        if tensor.is_constant:
            return tensor.value
        return Value(tensor.type, self._bytes(tensor)[0].copy().view(tensor.type.dtype.numpy).reshape(tensor.shape))

    def steps(self, tensor: Tensor) -> Array:
        """For each element."""
        return self._bytes(tensor)[1][:: tensor.type.dtype.size].reshape(tensor.shape)

    def _bytes(self, tensor: Tensor) -> list[Array]:
        root, offset = self._views[tensor]
        if root not in self._roots:
            contents = bytes(root.type.nbytes) if root.data is None else root.data.tobytes()
            self._roots[root] = np.frombuffer(contents, np.uint8).copy(), np.full(len(contents), _NEVER, np.int32)
        return [each[offset : offset + tensor.type.nbytes] for each in self._roots[root]]


def trace_floats(build: Build, agent: Agent, sequence: Sequence[Sequence[Array]]) -> FloatTrace:
    """Steps through the last case of a sequence. The next inference follows on from it."""
    cases, program = [[array.tobytes() for array in inputs] for inputs in sequence], build.program

    def attempt() -> FloatTrace:
        agent.rewind(cases[:-1])
        agent.load(cases[-1])
        recording = _Recording(build)
        for tensor, data in zip(program.graph.inputs, cases[-1], strict=True):
            recording.store(tensor, data)
        state = agent.read(Region.STATE, 0, program.state_bytes) if program.state_bytes else b""
        for tensor, offset in program.state_offsets.items():
            window = program.windows.get(tensor)
            recording.store(tensor, window.in_order(state) if window else state[offset : offset + tensor.type.nbytes])
        for index, step in enumerate(program.plan.steps):
            if agent.run(index, index + 1).overrun:
                return FloatTrace(Culprit(layer_of(build, index), index, None), [])
            if isinstance(task := program.lowered.tasks[step.layer], Advance):  # its readers show what it really did
                recording.store(task.node.output, task.op.evaluate(*map(recording.value, task.node.inputs)).tobytes())
            for write in final_writes(program.writes(step)):
                if write.tensor is not program.lowered.streamed_input:
                    data = agent.read(Region.ARENA, write.arena_offset, write.nbytes)
                    recording.store(write.tensor, data, write.tensor_offset, index)
        culprit = min(_culprits(build, recording), key=lambda each: each.step, default=None)
        return FloatTrace(culprit, [recording.value(each).data for each in program.graph.outputs.values()])

    result = agent.uninterrupted(attempt)
    agent.rewind(cases)
    return result


def _culprits(build: Build, recording: _Recording) -> Iterator[Culprit]:
    for node in (choice.node for choice in build.program.lowered.choices):
        got = [recording.value(each).data for each in node.outputs]
        results = allowed_results(node.op, [recording.value(each) for each in node.inputs])
        for tensor, values, allowed in zip(node.outputs, got, results, strict=True):
            steps = recording.steps(tensor)
            is_wrong = allowed.rules_out(values) & (steps != _NEVER)
            if element := first_wrong(is_wrong, values, allowed.expected, tensor):
                step = int(steps[element.index])
                yield Culprit(layer_of(build, step), step, element)
