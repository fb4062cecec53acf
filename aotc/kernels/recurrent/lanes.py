"""Fixed-point arithmetic on 32-bit lanes, in which a tile is written once for all instruction sets."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto
from typing import ClassVar, Self

from aotc.asm import Address, Function, InstructionSet, Register, Routine, at
from aotc.ir import DType

TRIPS = "tiles"  # the name of the loop's count
SAMPLE_BYTES = 2


class Ties(Enum):
    UP = auto()
    AWAY = auto()  # from zero


class Lanes(ABC):
    """Emits one loop over elements. An operation replaces its first operand, and releases its own registers."""

    isa: ClassVar[InstructionSet]
    widths: ClassVar[tuple[int, ...]] = (1,)  # the numbers of lanes that it can work on
    spare_registers: ClassVar[int]  # for constants, beside six pointers and the values of a cell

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

    def take_arguments(self) -> list[Register]:
        asm = self.asm
        return [*asm.arguments, *(asm.load("pointer", slot, self.pointer_registers) for slot in asm.stack_arguments)]

    @property
    def pointer_registers(self) -> Sequence[str] | None:
        return None

    def hoist(self, value: int) -> Register:
        return self.asm.constant("constant", value)

    @contextmanager
    def constant(self, value: int) -> Iterator[Register]:
        """In a general register, which must not be changed."""
        with self.asm.scope():
            register = self._hoisted.get(value) or self.asm.constant("constant", value)
            self._spent[value] += len(self.isa.set(register, value))
            yield register

    def take(self, role: str) -> Register:
        return self.asm.take(role)

    @contextmanager
    def each(self, count: int) -> Iterator[None]:
        """The loop. Its body must load or store, with no offset, through each pointer that is to move on."""
        with self.asm.scope(), self.asm.counted(self.asm.constant("left", count), TRIPS):
            yield

    def load(self, role: str, pointer: Register, offset: int = 0, dtype: DType = DType.INT16) -> Register:
        """This trip's elements, or those so many bytes further on, in a new register."""
        asm, mnemonic, x = self.asm, self.load_mnemonic(dtype), self.take(role)
        opcode = self.isa.table.find(mnemonic, 2)
        if offset:
            with asm.scope():
                asm(mnemonic, x, self._address(pointer, offset - self._moved[pointer], opcode.offsets))
        else:
            asm.stream(mnemonic, x, pointer)
            self._moved[pointer] = opcode.access_bytes
        return x

    def store(self, x: Register, pointer: Register, dtype: DType = DType.INT16) -> None:
        """The values fit the type."""
        self.asm.stream(self.store_mnemonic(dtype), x, pointer)

    def _address(self, pointer: Register, offset: int, reach: range) -> Address:
        if offset in reach:
            return at(pointer, offset)
        self.asm.add_constant(far := self.asm.take("address", among=self.pointer_registers), pointer, offset)
        return at(far)

    def load_mnemonic(self, dtype: DType) -> str:
        raise NotImplementedError

    def store_mnemonic(self, dtype: DType) -> str:
        raise NotImplementedError

    def saturate(self, x: Register, bits: int, shift: int = 0) -> None:
        """To a signed integer of so many bits, after a left shift that does not overflow."""
        if shift:
            self.shift_left(x, shift)
        self.clamp(x, -(1 << bits - 1), (1 << bits - 1) - 1)

    @abstractmethod
    def add(self, x: Register, y: Register) -> None: ...

    @abstractmethod
    def subtract(self, x: Register, y: Register) -> None: ...

    @abstractmethod
    def multiply(self, x: Register, y: Register) -> None: ...

    @abstractmethod
    def add_constant(self, x: Register, value: int) -> None: ...

    @abstractmethod
    def triple(self, x: Register) -> None: ...

    @abstractmethod
    def shift_left(self, x: Register, bits: int) -> None: ...

    @abstractmethod
    def shift_right(self, x: Register, bits: int, ties: Ties, plus: int = 0) -> None:
        """By at least one bit, to the nearest. Then it gains `plus`, which could as well be added first."""

    @abstractmethod
    def clamp(self, x: Register, low: int, high: int) -> None: ...

    @abstractmethod
    def high_product(self, x: Register, mantissa: int) -> None:
        """Times a positive Q31 number, with ties up. `x` is less than 2**30 in magnitude."""

    @abstractmethod
    def interpolate(self, x: Register, samples: Register, bits: int) -> None:
        """Between int16 samples that lie `2**bits` apart on both sides of the pointer. The result keeps those bits."""
