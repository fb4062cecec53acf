"""Hands out registers by name. There is no spilling: a tile is written for the registers that there are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aotc.asm.instruction_set import CORE, InstructionSet
from aotc.asm.operands import Register


class OutOfRegistersError(AssertionError):
    """A fault in a tile's generator."""


class Allocator:
    def __init__(self, isa: InstructionSet, name: str) -> None:
        self.isa, self.name = isa, name
        self._held: dict[str, Register] = {}
        self._files = {file: list(physicals) for file, physicals in isa.files.items()}

    def take(self, role: str, file: str = CORE, among: Sequence[str] | None = None) -> Register:
        """The first free register of a file, or of `among`. `role` names it in the emitted comments."""
        for physical in among or self._files[file]:
            if physical not in self._held:
                return self._hold(Register(physical, role))
        raise self._exhausted(role)

    def take_many(self, role: str, count: int, file: str = CORE, among: Sequence[str] | None = None) -> list[Register]:
        return [self.take(f"{role}{index}", file, among) for index in range(count)]

    def take_group(self, role: str, size: int, file: str) -> Register:
        """The first of so many free registers in a row, from a multiple of that number. It stands for them all."""
        physicals = self.isa.files[file]
        for start in range(0, len(physicals), size):
            if self._held.keys().isdisjoint(group := physicals[start : start + size]):
                return self._hold(Register(group[0], role, tuple(group[1:])))
        raise self._exhausted(role)

    def take_stalest(self, role: str, file: str) -> Register:
        """The free one that was taken in this way longest ago, which leaves the scheduler most room."""
        register = self.take(role, file)
        self._files[file].remove(register.physical)
        self._files[file].append(register.physical)
        return register

    def release(self, *registers: Register) -> None:
        for register in registers:
            for physical in register.physicals:
                del self._held[physical]

    def reuse(self, register: Register, role: str) -> Register:
        """The same register under a new role."""
        self.release(register)
        return self._hold(Register(register.physical, role, register.group))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Releases the registers that are taken inside."""
        before = set(self._held)
        yield
        for physical in self._held.keys() - before:
            del self._held[physical]

    def _hold(self, register: Register) -> Register:
        for physical in register.physicals:
            self._held[physical] = register
        return register

    def _exhausted(self, role: str) -> OutOfRegistersError:
        holders = ", ".join(dict.fromkeys(each.role for each in self._held.values()))
        return OutOfRegistersError(f"{self.name} has no register left for {role}: it holds {holders}")
