"""Arithmetic on 32-bit lanes, in which a tile is written once for all instruction sets."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto
from typing import ClassVar, Self

from aotc.asm import Function, InstructionSet, Register, Routine, at
from aotc.ir import Array, DType
from aotc.ops.fixed_point import Multiplier

SAMPLE_BYTES = 2
Steps = Mapping[Register, int]  # the bytes by which pointers move


class Lanes(ABC):
    """Emits one loop over elements. An operation replaces its first operand, and releases its own registers."""

    isa: ClassVar[InstructionSet]
    widths: ClassVar[tuple[int, ...]] = (1,)  # the numbers of lanes that it can work on
    spare_registers: ClassVar[int]  # for constants, beside six pointers and the values of a cell
    pointer_registers: ClassVar[Sequence[str] | None] = None  # if not any will do
    abreast: ClassVar[int] = 2  # products whose operands are best loaded together

    def __init__(self, asm: Function, width: int, hoisted: Sequence[int] = ()) -> None:
        self.asm, self.width = asm, width
        self.pointers = self.take_arguments()
        self._hoisted = {value: self.hoist(value) for value in hoisted}
        self._spent = Counter[int]()  # instructions, on each constant
        self._moved = Counter[Register]()  # bytes by which a pointer is ahead of this trip's elements

    @classmethod
    def routine(
        cls, name: str, parameters: Sequence[str], summary: str, width: int, write: Callable[[Self], None]
    ) -> Routine:
        """It is written twice: first to find the constants that deserve the spare registers."""
        write(draft := cls(Function(cls.isa, name, parameters, summary), width))
        hoisted = [value for value, _ in draft._spent.most_common(cls.spare_registers)]
        write(final := cls(Function(cls.isa, name, parameters, summary), width, hoisted))
        return final.asm.finish()

    # Registers

    def take_arguments(self) -> list[Register]:
        asm = self.asm
        return [*asm.arguments, *(asm.load("pointer", slot, self.pointer_registers) for slot in asm.stack_arguments)]

    def take(self, role: str) -> Register:
        return self.asm.take(role)

    def hoist(self, value: int) -> Register:
        return self.asm.constant("constant", value)

    @contextmanager
    def constant(self, value: int, into: Register | None = None) -> Iterator[Register]:
        """In a general register, which must not be changed. Unless it has its own, that is `into` or a new one."""
        with self.asm.scope():
            if not (register := self._hoisted.get(value)):
                self.asm.set(register := into or self.asm.take("constant"), value)
            self._spent[value] += len(self.isa.set(register, value))
            yield register

    # Loops

    @contextmanager
    def each(self, count: int, steps: Steps) -> Iterator[None]:
        """The loop over so many elements, given the steps for one. Offsets count from where a trip starts."""
        with self.asm.scope(), self.loop(count, steps):
            yield
            for pointer, step in steps.items():
                self._move_to(pointer, self.width * step)

    @contextmanager
    def repeated(self, trips: int, steps: Steps) -> Iterator[None]:
        """A loop within a trip. The offsets in its body are those of its first turn."""
        before = self._moved.copy()
        with self.asm.repeated(trips):
            yield
            for pointer, step in steps.items():
                self._move_to(pointer, before[pointer] + step)
        for pointer, step in steps.items():
            self._moved[pointer] = before[pointer] + trips * step

    def loop(self, count: int, steps: Steps) -> AbstractContextManager[None]:
        return self.asm.repeated(count)

    def advance(self, pointer: Register, nbytes: int) -> None:
        self.asm.advance(pointer, nbytes)

    def _move_to(self, pointer: Register, offset: int) -> None:
        if offset != self._moved[pointer]:
            self.advance(pointer, offset - self._moved[pointer])
        self._moved[pointer] = offset

    def reach(self, pointer: Register, offset: int, offsets: range) -> int:
        """From where the pointer is. It moves there, unless that is one of the `offsets`."""
        if offset - self._moved[pointer] not in offsets:
            self._move_to(pointer, offset)
        return offset - self._moved[pointer]

    # Memory

    def spacing(self, nbytes: int) -> Register | None:
        """What `load` needs for elements that lie so far apart."""
        return None

    def load(
        self, role: str, pointer: Register, offset: int, dtype: DType, spacing: Register | None = None
    ) -> Register:
        self._access(self.load_mnemonic(dtype), x := self.take(role), pointer, offset)
        return x

    def store(self, x: Register, pointer: Register, dtype: DType) -> None:
        """The values fit the type."""
        self._access(self.store_mnemonic(dtype), x, pointer, 0)

    def _access(self, mnemonic: str, x: Register, pointer: Register, offset: int) -> None:
        opcode = self.isa.table.find(mnemonic, 2)
        if opcode.steps and offset == self._moved[pointer] == 0:  # which often makes the trip's step for nothing
            self.asm.stream(mnemonic, x, pointer)
            self._moved[pointer] = opcode.access_bytes
        else:
            self.asm(mnemonic, x, at(pointer, self.reach(pointer, offset, opcode.offsets)))

    def load_mnemonic(self, dtype: DType) -> str:
        raise NotImplementedError

    def store_mnemonic(self, dtype: DType) -> str:
        raise NotImplementedError

    # Arithmetic

    @abstractmethod
    def add(self, x: Register, y: Register) -> None: ...

    @abstractmethod
    def subtract(self, x: Register, y: Register) -> None: ...

    @abstractmethod
    def multiply(self, x: Register, y: Register) -> None: ...

    def add_product(self, total: Register, x: Register, y: Register) -> None:
        """May spoil `x`."""
        self.multiply(x, y)
        self.add(total, x)


class Ties(Enum):
    UP = auto()
    AWAY = auto()  # from zero


class FixedLanes(Lanes):
    @staticmethod
    def table(samples: Array) -> Array:
        """The int16 samples as `activate` reads them, with an entry for each."""
        return samples

    def activate(self, x: Register, samples: Register, bits: int, shift: int, plus: int = 0) -> None:
        """Interpolates an odd function that rises, and rounds the result."""
        self.interpolate(x, samples, bits)
        self.shift_right(x, shift, Ties.AWAY, plus)

    def saturate(self, x: Register, bits: int, shift: int = 0) -> None:
        """To a signed integer of so many bits, after a left shift that does not overflow."""
        if shift:
            self.shift_left(x, shift)
        self.clamp(x, -(1 << bits - 1), (1 << bits - 1) - 1)

    def scale(self, x: Register, multiplier: Multiplier, may_fill_word: bool = False) -> None:
        """With double rounding, by less than 1."""
        if multiplier.mantissa == 1 << 30 and not may_fill_word:
            self.shift_right(x, 1, Ties.UP)
        else:
            self.high_product(x, int(multiplier.mantissa))
        if multiplier.exponent:
            self.shift_right(x, -int(multiplier.exponent), Ties.AWAY)

    def store_quantized(self, x: Register, pointer: Register, dtype: DType, zero_point: int) -> None:
        if zero_point:
            self.add_constant(x, zero_point)
        self.saturate(x, 8 * dtype.size)
        self.store(x, pointer, dtype)

    @abstractmethod
    def add_constant(self, x: Register, value: int) -> None: ...

    @abstractmethod
    def triple(self, x: Register) -> None: ...

    @abstractmethod
    def keep_low(self, x: Register, bits: int) -> None:
        """8 or 16 of them, as an unsigned number."""

    @abstractmethod
    def shift_left(self, x: Register, bits: int) -> None: ...

    @abstractmethod
    def shift_right(self, x: Register, bits: int, ties: Ties, plus: int = 0) -> None:
        """By at least one bit, to the nearest, and then adds `plus`. There is room to add that and the half first."""

    @abstractmethod
    def clamp(self, x: Register, low: int, high: int) -> None: ...

    @abstractmethod
    def high_product(self, x: Register, mantissa: int) -> None:
        """Times a Q31 number of at least a half, with ties up."""

    def interpolate(self, x: Register, samples: Register, bits: int) -> None:
        """Between samples that lie `2**bits` apart, on both sides of the pointer. The result keeps those bits."""
        raise NotImplementedError
