"""Replays a plan byte by byte. It shares nothing with the planner but the records, so it can catch the planner out."""

import math
from itertools import accumulate, product

import numpy as np

from aotc.plan.records import ARENA_ALIGNMENT, Access, Buffer, Layer, Owner, Plan, Problem, Step


class InvalidPlanError(AssertionError):
    """A fault in aotc, not in the model."""


def check_plan(problem: Problem, plan: Plan) -> None:
    _check_order(problem, plan)
    _check_arenas(problem := problem.staging(plan.staged), plan)
    replay = _Replay(problem, plan.joined())
    given = [buffer for buffer in problem.buffers if buffer.is_given]
    for buffer in given:
        replay.write(buffer, range(buffer.rows))
    for buffer in given:
        replay.read(buffer, range(buffer.rows))
    for step in plan.steps:
        replay.run(step)
    for buffer in problem.buffers:
        if buffer.is_kept:
            replay.read(buffer, range(buffer.rows))


def _check_order(problem: Problem, plan: Plan) -> None:
    rows = [layer.rows for layer in problem.layers]
    done = [0] * len(rows)
    for index, first, end in plan.steps:
        layer = problem.layers[index]
        if first != done[index] or not first < end <= layer.rows:
            raise InvalidPlanError(f"the bands of {layer.name} do not follow each other")
        if layer.is_barrier and (done[:index] != rows[:index] or any(done[index + 1 :])):
            raise InvalidPlanError(f"{layer.name} runs out of turn")
        done[index] = end
    if done != rows:
        raise InvalidPlanError("some rows are never computed")


def _check_arenas(problem: Problem, plan: Plan) -> None:
    """That nothing reaches from one into the other, after which the two can be replayed as one."""
    if not problem.fast_ram:
        return
    if plan.arena_bytes - plan.slow_bytes > problem.fast_ram.nbytes or plan.slow_bytes % ARENA_ALIGNMENT:
        raise InvalidPlanError("the fast arena is too large, or the slow one misaligned")
    sizes: dict[Owner, int] = {buffer: buffer.row_bytes for buffer in problem.buffers}
    sizes |= {index: layer.scratch_bytes for index, layer in enumerate(problem.layers) if layer.scratch_bytes}
    for owner, nbytes in sizes.items():
        starts = plan.row_offsets[owner] if isinstance(owner, Buffer) else np.array([plan.scratch_offsets[owner]])
        if starts.min() < 0 or starts.max() + nbytes > len(plan.extent(plan.arena_of(owner))):
            name = owner.name if isinstance(owner, Buffer) else f"the scratch of {problem.layers[owner].name}"
            raise InvalidPlanError(f"{name} lies outside its arena")


class _Replay:
    """Each byte of the arena holds the number of the row that wrote it last. Writing it spoils that row."""

    def __init__(self, problem: Problem, plan: Plan) -> None:
        self.layers = problem.layers
        self.arena = np.full(plan.arena_bytes, -1, np.int32)
        self.offsets = {buffer: plan.row_offsets[buffer].tolist() for buffer in problem.buffers}
        self.scratch = {}
        for index, layer in enumerate(self.layers):
            if layer.scratch_bytes:
                self.scratch[index] = Buffer(f"the scratch of {layer.name}", 1, layer.scratch_bytes, ARENA_ALIGNMENT)
                self.offsets[self.scratch[index]] = [plan.scratch_offsets[index]]
        starts = list(accumulate((buffer.rows for buffer in self.offsets), initial=0))
        self.first_numbers = dict(zip(self.offsets, starts, strict=False))
        self.is_written = bytearray(starts[-1])
        self.is_intact = bytearray(starts[-1] + 1)  # the last stands for no row
        self.is_intact_array = np.frombuffer(self.is_intact, bool)  # the same bytes
        for buffer, offsets in self.offsets.items():
            self._check_addresses(buffer, offsets)

    def run(self, step: Step) -> None:
        index, first, end = step
        layer, scratch = self.layers[index], self.scratch.get(index)
        if scratch:
            self.write(scratch, range(1), keeps_old_bytes=layer.carries_scratch)
        lead, written = end if layer.lead is None else layer.lead, first
        for y in range(first, end):
            # In the worst case, the kernel has written as far ahead as it may before it reads.
            replaced = [access for access in layer.reads if self._is_replaced(layer, access, y)]
            for access in replaced:
                self.read(access.buffer, _rows(access, y))
            while written < min(y + lead + 1, end):
                for access in layer.writes:
                    self.write(access.buffer, _rows(access, written))
                written += 1
            for access in layer.reads:
                if access not in replaced:
                    self.read(access.buffer, _rows(access, y))
        for access, y in product(layer.writes, range(first, end)):  # it may finish its rows in any order
            self.read(access.buffer, _rows(access, y))
        if scratch:
            self.read(scratch, range(1))

    def write(self, buffer: Buffer, rows: range, keeps_old_bytes: bool = True) -> None:
        if self._first_spoiled(buffer, rows) is None:
            return
        for row in rows:
            number, start = self.first_numbers[buffer] + row, self.offsets[buffer][row]
            # A row that is written twice is written in parts, so the earlier parts must still be there.
            if keeps_old_bytes and self.is_written[number]:
                self.read(buffer, range(row, row + 1))
            owners = self.arena[start : start + buffer.row_bytes]
            self.is_intact_array[owners] = False
            owners[:] = number
            self.is_written[number] = self.is_intact[number] = True

    def read(self, buffer: Buffer, rows: range) -> None:
        if (row := self._first_spoiled(buffer, rows)) is not None:
            was_written = self.is_written[self.first_numbers[buffer] + row]
            fault = "overwritten while it is live" if was_written else "read before it is written"
            raise InvalidPlanError(f"row {row} of {buffer.name} is {fault}")

    def _first_spoiled(self, buffer: Buffer, rows: range) -> int | None:
        if rows and not 0 <= rows.start < rows.stop <= buffer.rows:
            raise InvalidPlanError(f"{buffer.name} has no rows {rows.start} to {rows.stop}")
        first = self.first_numbers[buffer]
        number = self.is_intact.find(False, first + rows.start, first + rows.start + len(rows))
        return None if number < 0 else number - first

    def _is_replaced(self, layer: Layer, read: Access, y: int) -> bool:
        """Whether the output row lies exactly on a row that the kernel says it can overwrite as it goes."""
        return read.buffer in layer.in_place and self.offsets[read.buffer][y] == self.offsets[layer.writes[0].buffer][y]

    def _check_addresses(self, buffer: Buffer, offsets: list[int]) -> None:
        if min(offsets) < 0 or max(offsets) + buffer.row_bytes > len(self.arena):
            raise InvalidPlanError(f"{buffer.name} lies outside the arena")
        is_end_to_end = offsets == [offsets[0] + row * buffer.row_bytes for row in range(buffer.rows)]
        if buffer.is_contiguous and not is_end_to_end:
            raise InvalidPlanError(f"{buffer.name} is not contiguous")
        row_alignment = math.gcd(buffer.alignment, buffer.row_bytes)  # all that rows end to end would have
        if (buffer.is_contiguous and offsets[0] % buffer.alignment) or any(each % row_alignment for each in offsets):
            raise InvalidPlanError(f"{buffer.name} is misaligned")


def _rows(access: Access, y: int) -> range:
    return range(access.first.item(y), access.end.item(y))
