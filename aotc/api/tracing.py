"""Finds where a device first departs from the reference, by stepping the schedule that was shipped."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aotc.api.devices import layer_of
from aotc.compiler.pipeline import Build
from aotc.device.agent import Agent
from aotc.device.protocol import Region
from aotc.emit_c.program import Write
from aotc.ir import Array, Tensor, Value
from aotc.ops.reference import Reference, apply
from aotc.ops.tolerance import Allowed


@dataclass(frozen=True)
class WrongElement:
    tensor: str
    index: tuple[int, ...]
    got: int | float
    expected: int | float

    def __str__(self) -> str:
        return f"element {list(self.index)} is {self.got}, and should be {self.expected}"


@dataclass(frozen=True)
class Culprit:
    layer: str
    step: int
    element: WrongElement | None  # None if the step wrote outside its memory


def first_wrong(is_wrong: Array, got: Array, expected: Array, tensor: Tensor, start: int = 0) -> WrongElement | None:
    """The arrays hold the flat elements of `tensor` from `start` on."""
    positions = np.flatnonzero(is_wrong)
    if not positions.size:
        return None
    index = tuple(map(int, np.unravel_index(start + positions[0], tensor.shape)))
    return WrongElement(tensor.name, index, got.item(positions[0]), expected.item(positions[0]))


def trace(build: Build, agent: Agent, sequence: Sequence[Sequence[Array]]) -> Culprit | None:
    """The first step that goes wrong. A model with state may do so in any case of the sequence that led here."""
    reference = Reference(build.program.graph)
    cases = [[array.tobytes() for array in inputs] for inputs in sequence]
    for index, inputs in enumerate(sequence):
        expected = _with_parts(build, dict(reference.trace(inputs)))

        def attempt(index: int = index, expected: Mapping[Tensor, Array] = expected) -> Culprit | None:
            agent.rewind(cases[:index])
            agent.load(cases[index])
            return _step_through(build, agent, expected)

        if culprit := agent.uninterrupted(attempt):
            return culprit
    return None


def _with_parts(build: Build, values: dict[Tensor, Array]) -> dict[Tensor, Array]:
    """Where a fused node is computed in parts, the graph has no tensors for what passes between them."""
    for node in (choice.node for choice in build.program.lowered.choices):
        if not values.keys() >= set(node.outputs):
            operands = (each.value if each.is_constant else Value(each.type, values[each]) for each in node.inputs)
            values |= {each: result.data for each, result in zip(node.outputs, apply(node.op, *operands), strict=True)}
    return values


def _step_through(build: Build, agent: Agent, expected: Mapping[Tensor, Array]) -> Culprit | None:
    for index, step in enumerate(build.program.plan.steps):
        if agent.run(index, index + 1).overrun:
            return Culprit(layer_of(build, index), index, None)
        for write in final_writes(build.program.writes(step)):
            size = write.tensor.type.dtype.size
            start = write.tensor_offset // size
            wanted = expected[write.tensor].ravel()[start : start + write.nbytes // size]
            if agent.checksum(Region.ARENA, write.arena_offset, write.nbytes) == zlib.crc32(wanted.tobytes()):
                continue
            got = np.frombuffer(agent.read(Region.ARENA, write.arena_offset, write.nbytes), wanted.dtype)
            if element := first_wrong(Allowed.exactly(wanted).rules_out(got), got, wanted, write.tensor, start):
                return Culprit(layer_of(build, index), index, element)
    return None


def final_writes(writes: Sequence[Write]) -> Iterator[Write]:
    """Of a step's writes, what can be read back after it, in as few pieces as may be."""
    return _merged(_lasting(writes))


def _lasting(writes: Sequence[Write]) -> list[Write]:
    """A row that nothing reads may be overwritten by a later row of its own step."""
    lowest = min((write.arena_offset for write in writes), default=0)
    is_taken = np.zeros(max((write.arena_offset + write.nbytes for write in writes), default=0) - lowest, bool)
    lasting = []
    for write in reversed(writes):
        own = is_taken[write.arena_offset - lowest :][: write.nbytes]
        if not own.any():
            lasting.append(write)
        own[:] = True
    return lasting[::-1]


def _merged(writes: Sequence[Write]) -> Iterator[Write]:
    """Rows that follow one another in both the tensor and the arena need only one checksum."""
    run = None
    for write in writes:
        offsets = run and (run.tensor, run.arena_offset + run.nbytes, run.tensor_offset + run.nbytes)
        if run and offsets == (write.tensor, write.arena_offset, write.tensor_offset):
            run = run._replace(nbytes=run.nbytes + write.nbytes)
        else:
            yield from filter(None, [run])
            run = write
    yield from filter(None, [run])
