"""The assembly builder, with Helium's loops, pointers that keep their own books, and a count of cycles."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

from aotc.kernels.code import Definition, short_hash
from aotc.targets.assembly import Function, Instruction, Label, Operand, Register
from aotc.targets.helium.pipes import Clock, is_branch, reorder
from aotc.targets.thumb import THUMB2, VECTOR, at, post_increment

VECTOR_BYTES = 16
LOW = tuple(f"r{number}" for number in range(8))  # the only bases that a widening or narrowing access can have
EVEN = tuple(f"r{number}" for number in range(0, 13, 2))  # the only registers that a reduction can sum into
_CALL_CYCLES = 12


class Access(NamedTuple):
    """A kind of load and store, and the steps that it can add to its pointer."""

    load: str
    store: str
    nbytes: int
    steps: range


WORD = Access("ldr", "str", 4, range(-255, 256))
WORDS = Access("vldrw.u32", "vstrw.32", 16, range(-508, 509, 4))
BYTES = {  # by the number of lanes
    1: Access("ldrb", "strb", 1, range(-255, 256)),
    4: Access("vldrb.s32", "vstrb.32", 4, range(-127, 128)),
    8: Access("vldrb.s16", "vstrb.16", 8, range(-127, 128)),
    16: Access("vldrb.u8", "vstrb.8", 16, range(-127, 128)),
}
HALFWORDS = {
    4: Access("vldrh.s32", "vstrh.32", 8, range(-254, 255, 2)),
    8: Access("vldrh.u16", "vstrh.16", 16, range(-254, 255, 2)),
}
ELEMENTS = {1: BYTES, 2: HALFWORDS}  # by their size


def bytes_access(lanes: int, is_aligned: bool) -> Access:
    """A whole vector that is aligned to a word can take longer steps."""
    return WORDS if lanes == VECTOR_BYTES and is_aligned else BYTES[lanes]


@dataclass(frozen=True)
class Routine:
    """A finished micro-kernel. Its outermost loop runs as often as one of its arguments says."""

    definition: Definition
    call_cycles: int
    trip_cycles: int


class Builder(Function):
    """Write the instructions in the order that reads best: each straight run of them is scheduled for the pipes."""

    def __init__(self, name: str, parameters: Sequence[str], summary: str) -> None:
        super().__init__(THUMB2, name, parameters, summary)
        self._run: list[Instruction] = []  # since the last label or branch
        self._trips: list[int | None] = []  # of the open loops, or None for the one that an argument counts
        self._clock, self._cycles = Clock(), Counter[bool]()  # by whether they are inside that one
        self._owed, self._moved = Counter[Register](), Counter[Register]()
        self._last_access: dict[Register, tuple[int, Access]] = {}
        self._vectors = list(THUMB2.files[VECTOR])

    def __call__(self, mnemonic: str, *operands: Operand, note: str = "") -> None:
        instruction = Instruction(mnemonic, operands, note)
        for operand in operands:
            if isinstance(operand, Register):
                self._settle(operand)
        if is_branch(instruction):
            self._end_run()
            self._append(instruction)
        else:
            self._run.append(instruction)

    def place(self, label: Label) -> Label:
        self._end_run()
        return super().place(label)

    def vector(self, role: str) -> Register:
        """The free one that was taken longest ago, which leaves the scheduler most room."""
        register = self.take(role, among=self._vectors)
        self._vectors.sort(key=lambda each: each == register.physical)
        return register

    def constant(self, role: str, value: int) -> Register:
        register = self.take(role)
        self.set(register, value)
        return register

    def set(self, register: Register, value: int) -> None:
        self("movw", register, value & 0xFFFF)
        if high := value >> 16 & 0xFFFF:
            self("movt", register, high)

    def mask(self, lanes: int, count: Register) -> None:
        """Makes masked accesses keep to the first `count` lanes. A load gives zeros in the others."""
        self(f"vctp.{128 // lanes}", count)

    def load(self, access: Access, pointer: Register, *data: Register, is_masked: bool = False) -> None:
        """Moves the pointer past what it read."""
        self._access(access, access.load, pointer, data, is_masked)

    def store(self, access: Access, pointer: Register, *data: Register, is_masked: bool = False) -> None:
        self._access(access, access.store, pointer, data, is_masked)

    def advance(self, pointer: Register, nbytes: int) -> None:
        """Costs nothing if the last access through the pointer can take the step."""
        self._owed[pointer] += nbytes
        self._moved[pointer] += nbytes

    @contextmanager
    def stepping(self, pointer: Register, nbytes: int) -> Iterator[None]:
        """Leaves the pointer `nbytes` further on, however it moves inside."""
        goal = self._moved[pointer] + nbytes
        yield
        self.advance(pointer, goal - self._moved[pointer])

    @contextmanager
    def hardware_loop(self, count: int | Register, masked_lanes: int | None = None) -> Iterator[None]:
        """Runs at least once, and holds no other. With `masked_lanes` it counts lanes, and masks those past the end."""
        if count == 1 and not masked_lanes:
            with self.scope():
                yield
            return
        counter = self.take("trips", among=["lr"])
        if isinstance(count, int):
            self.set(counter, count)
        self._end_run()  # for nothing must move to where lanes are masked
        self(
            f"dlstp.{128 // masked_lanes}" if masked_lanes else "dls",
            counter,
            counter if isinstance(count, int) else count,
        )
        with self._repeating(-(-count // (masked_lanes or 1)) if isinstance(count, int) else None) as top:
            yield
            self("letp" if masked_lanes else "le", counter, top)
        self.release(counter)

    @contextmanager
    def counted_loop(self, counter: Register, trips: int | None = None, step: int = 1) -> Iterator[None]:
        """Counts down to zero or less. Give the `trips` that this makes, unless the counter is an argument."""
        with self._repeating(trips) as top:
            yield
            self("subs", counter, counter, step)
            self("bgt", top)

    @contextmanager
    def repeated(self, trips: int) -> Iterator[None]:
        """A loop that may hold a hardware loop."""
        with self.scope(), self.counted_loop(self.constant("left", trips), trips) if trips > 1 else nullcontext():
            yield

    def finish(self) -> Routine:
        """The name gets a hash of the code, so that layers share it exactly when they can."""
        self._owed.clear()
        self._end_run()
        self.name += "_" + short_hash(self.definition().source)
        definition = self.definition()
        return Routine(definition, _CALL_CYCLES + definition.frame_bytes // 4 + self._cycles[False], self._cycles[True])

    @contextmanager
    def _repeating(self, trips: int | None) -> Iterator[Label]:
        with self.loop() as top:
            before = self._moved.copy()
            self._trips.append(trips)
            yield top
            self._trips.pop()
            for pointer, moved in list(self._moved.items()):
                self._moved[pointer] += (moved - before[pointer]) * ((trips or 1) - 1)

    def _access(
        self, kind: Access, mnemonic: str, pointer: Register, data: Sequence[Register], is_masked: bool
    ) -> None:
        self._settle(pointer)
        if is_masked:
            self("vpst")
        self(mnemonic.replace(".", "t.") if is_masked else mnemonic, *data, at(pointer))
        self._last_access[pointer] = len(self._run) - 1, kind
        self.advance(pointer, kind.nbytes)

    def _settle(self, pointer: Register) -> None:
        """Makes the register hold what the books say."""
        step, last = self._owed.pop(pointer, 0), self._last_access.pop(pointer, None)
        if step and last and step in last[1].steps:
            access = self._run[last[0]]
            self._run[last[0]] = replace(access, operands=(*access.operands[:-1], post_increment(pointer, step)))
        else:
            parts = (abs(step) & mask for mask in (0xFFF, 0xFF << 12, 0xFF << 20))  # each fits an immediate
            self._run += [Instruction("add" if step > 0 else "sub", (pointer, pointer, part)) for part in parts if part]

    def _end_run(self) -> None:
        for pointer in [*self._owed, *self._last_access]:
            self._settle(pointer)
        for instruction in reorder(self._run):
            self._append(instruction)
        self._run = []

    def _append(self, instruction: Instruction) -> None:
        self.body.append(instruction)
        self._cycles[None in self._trips] += self._clock.issue(instruction) * math.prod(filter(None, self._trips))
