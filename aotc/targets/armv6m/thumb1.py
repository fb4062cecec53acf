"""The Arm procedure call standard in 16-bit Thumb, for the assembly builder.

Most instructions reach only r0 to r7. The high registers can be moved, compared and added to, which suits sums.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Struct
from aotc.targets.assembly import CORE, Address, Convention, Frame, Function, Label, Register
from aotc.targets.thumb import SP, at, register_list, writeback

HIGH = "high"
WORD = 4
BYTE_ORDER = (0, 3, 1, 2)  # in which `Thumb1.extract` takes a word apart
_LOW = tuple(f"r{number}" for number in range(8))
_SAVED_HIGH = ("r8", "r9", "r10", "r11")
_OPPOSITES = {"eq": "ne", "ne": "eq", "ls": "hi", "hi": "ls"}


def words_for(nbytes: int) -> int:
    return -(-nbytes // WORD)


def as_words(values: Array) -> Array:
    """The low bytes of the values, four to a word along the last axis."""
    return np.ascontiguousarray(values.astype(np.int8)).view("<i4")


def _frame(used: Sequence[str], local_bytes: int) -> Frame:
    """High registers are pushed and popped by way of low ones."""
    high = [each for each in _SAVED_HIGH if each in used]
    carriers = _LOW[4 : 4 + len(high)]
    low = [each for each in _LOW[4:] if each in used or each in carriers]
    entry, exit = [".syntax unified", f"push {_listed(*low, 'lr')}"], [f"pop {_listed(*low, 'pc')}"]
    if high:
        pairs = list(zip(carriers, high, strict=True))
        entry += [*(f"mov {carrier}, {each}" for carrier, each in pairs), f"push {_listed(*carriers)}"]
        exit = [f"pop {_listed(*carriers)}", *(f"mov {each}, {carrier}" for carrier, each in pairs), *exit]
    if local_bytes:
        entry, exit = [*entry, f"sub sp, #{local_bytes}"], [f"add sp, #{local_bytes}", *exit]
    return Frame(entry, exit, WORD * (len(low) + 1 + len(high)) + local_bytes)


def _listed(*names: str) -> str:
    return f"{{{', '.join(names)}}}"


THUMB1 = Convention(
    files={CORE: _LOW, HIGH: ("r12", "lr", *_SAVED_HIGH)}, arguments=_LOW[:4], frame=_frame, immediate_prefix="#"
)


class Thumb1(Function):
    """A function with named slots in its frame, and the idioms that 16-bit instructions call for."""

    def __init__(self, name: str, parameters: Sequence[str], summary: str) -> None:
        super().__init__(THUMB1, name, parameters, summary)
        self._slots: dict[str, int] = {}
        self._deferred: list[Callable[[], None]] = []

    def offset_of(self, name: str) -> int:
        """From the stack pointer. Slots lie in the order in which they are first named."""
        if name not in self._slots:
            self._slots[name] = self.local()
        return self._slots[name]

    def slot(self, name: str) -> Address:
        return at(SP, self.offset_of(name))

    def store(self, register: Register, slot: str) -> None:
        self("str", register, self.slot(slot), note=slot)

    def spill(self, *registers: Register) -> None:
        """Each moves to a slot named after its role."""
        for register in registers:
            self.store(register, register.role)
        self.release(*registers)

    def fetch(self, slot: str, role: str | None = None) -> Register:
        """A new low register with a slot's value."""
        register = self.take(role or slot)
        self("ldr", register, self.slot(slot), note=slot)
        return register

    def fetch_high(self, slot: str) -> Register:
        high, low = self.take(slot, HIGH), self.fetch(slot)
        self("mov", high, low)
        self.release(low)
        return high

    def zero_high(self, role: str) -> Register:
        high, zero = self.take(role, HIGH), self.take("zero")
        self("movs", zero, 0)
        self("mov", high, zero)
        self.release(zero)
        return high

    def clear(self, *slots: str) -> None:
        zero = self.take("zero")
        self("movs", zero, 0)
        for slot in slots:
            self.store(zero, slot)
        self.release(zero)

    def copy_to_slots(self, pointer: Register, struct: type[Struct]) -> None:
        """Each field gets a slot of its name, which needs no register to reach. The pointer is released."""
        names = [field.name for field in fields(struct)]
        for start in range(0, len(names), 4):
            words = [self.take(name) for name in names[start : start + 4]]
            self.load_next(pointer, *words)
            self.spill(*words)
        self.release(pointer)

    def load_next(self, pointer: Register, *words: Register) -> None:
        self("ldmia", writeback(pointer), register_list(*words))

    def store_next(self, pointer: Register, *words: Register) -> None:
        self("stmia", writeback(pointer), register_list(*words))

    def add_slot(self, register: Register, slot: str) -> None:
        with self.scope():
            self("adds", register, register, self.fetch(slot))

    def sum_slots(self, result: str, first: str, second: str) -> None:
        total = self.fetch(first, result)
        self.add_slot(total, second)
        self.spill(total)

    def defer(self, side_path: Callable[[], None]) -> None:
        """Emits code that only branches lead to behind the next `far_branch`, which must be within their reach."""
        self._deferred.append(side_path)

    def far_branch(self, condition: str, target: Label) -> None:
        """A conditional branch reaches only 256 bytes."""
        with self.unless(_OPPOSITES[condition]):
            self("b", target)
            while self._deferred:
                self._deferred.pop(0)()

    @contextmanager
    def unless(self, condition: str) -> Iterator[None]:
        """The body is skipped if the flags meet the condition."""
        after = self.label()
        self(f"b{condition}", after)
        yield
        self.place(after)

    def extract(self, byte: Register, word: Register, step: int) -> None:
        """The signed byte `BYTE_ORDER[step]`. The steps must come in order, since the third rearranges the word."""
        if step == 2:
            self("rev16", word, word)
        if step % 2:
            self("asrs", byte, word, 24)
        else:
            self("sxtb", byte, word)
