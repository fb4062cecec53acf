"""Straight code whose loads are gathered into runs: a run of n loads takes n + 1 cycles, so fewer runs are faster."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from aotc.asm import Address, Function, Register, at
from aotc.asm.operands import Indexing, Operand


@dataclass(frozen=True, eq=False)
class Value:
    """It has a register only from its load or its making to its last use."""

    role: str
    load: tuple[str, Address] | None = None
    index: Register | None = None  # if there is one, the address holds a pointer, and the value is so far beyond it


def _moves_its_pointer(value: Value) -> bool:
    """Such a load should be the last of its run, since no other load overlaps it. It must be the pointer's last."""
    return bool(value.load and value.load[1].indexing is not Indexing.OFFSET)


class _Step(NamedTuple):
    emit: Callable[..., None]  # given the registers of the result, if there is one, and of the values
    values: tuple[Value, ...]
    result: Value | None


class Straight:
    """Steps keep their order. Loads move up past any of them, so one that changes what a load reads needs a `fence`."""

    def __init__(self, asm: Function) -> None:
        self.asm, self._steps, self._fences = asm, list[_Step](), [0]

    def compute(self, role: str, mnemonic: str, *operands: Value | Operand) -> Value:
        """By one instruction, whose first operand is the result."""
        values = tuple(each for each in operands if isinstance(each, Value))

        def emit(result: Register, *registers: Register) -> None:
            found = iter(registers)
            self.asm(mnemonic, result, *(next(found) if isinstance(each, Value) else each for each in operands))

        self._steps.append(_Step(emit, values, result := Value(role)))
        return result

    def use(self, emit: Callable[..., None], *values: Value) -> None:
        """`emit` gets their registers, and may spoil those that it is the last to use."""
        self._steps.append(_Step(emit, values, None))

    def fence(self) -> None:
        """What later steps are the first to use is loaded after this."""
        self._fences.append(len(self._steps))

    def write(self, registers: int) -> None:
        """With so many that are free."""
        asm, held = self.asm, dict[Value, Register]()
        last_use = {value: index for index, step in enumerate(self._steps) for value in step.values}
        runs = self._runs(registers, last_use)
        for index, step in enumerate(self._steps):
            held |= self._load(runs.get(index, []))
            read = [held[value] for value in step.values]
            dying = [held.pop(value) for value in dict.fromkeys(step.values) if last_use[value] == index]
            asm.release(*dying)
            if step.result:
                held[step.result] = asm.take(step.result.role)
            step.emit(*[held[step.result]] if step.result else [], *read)

    def _load(self, run: list[Value]) -> dict[Value, Register]:
        """Pointers come first and what they lead to last, since a load that follows that of its address has to wait."""
        asm = self.asm
        ordered = sorted(run, key=lambda each: (_moves_its_pointer(each), not each.index))
        held = {value: asm.take(value.role) for value in ordered}
        for value, register in held.items():
            assert value.load
            asm("ldr" if value.index else value.load[0], register, value.load[1])
        for value, register in held.items():
            if value.load and value.index:
                asm(value.load[0], register, at(register, value.index))
        return held

    def _runs(self, registers: int, last_use: dict[Value, int]) -> dict[int, list[Value]]:
        """The loads before each step. One joins the latest run if a register is free all the way from there."""
        steps, first_use = self._steps, dict[Value, int]()
        live = [0] * len(steps)  # as each step starts
        for index, step in enumerate(steps):
            values = sorted(step.values, key=_moves_its_pointer)
            born = {each: index for each in values if each.load and each not in first_use}
            first_use |= born
            for value, start in (born | ({step.result: index + 1} if step.result else {})).items():
                for later in range(start, last_use[value] + 1):
                    live[later] += 1
        runs, latest = dict[int, list[Value]](), -1
        for value, use in first_use.items():
            is_fenced = any(latest < each <= use for each in self._fences)
            if is_fenced or max(live[latest:use], default=0) >= registers:
                latest = use
            for index in range(latest, use):
                live[index] += 1
            runs.setdefault(latest, []).append(value)
        return runs
