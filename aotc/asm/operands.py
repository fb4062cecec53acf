"""What instructions work on. Each instruction set says how they are spelled."""

from dataclasses import dataclass, field
from enum import Enum, auto


@dataclass(frozen=True, slots=True)
class Register:
    physical: str
    role: str = field(default="", compare=False)  # names it in the emitted comments
    group: tuple[str, ...] = field(default=(), compare=False)  # the further registers that it stands for
    physicals: tuple[str, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "physicals", (self.physical, *self.group))

    def __hash__(self) -> int:
        return hash(self.physical)


@dataclass(frozen=True, slots=True)
class Lane:
    vector: Register
    index: int


@dataclass(frozen=True, slots=True)
class RegisterList:
    registers: tuple[Register, ...]


@dataclass(frozen=True, slots=True)
class Label:
    number: int


@dataclass(frozen=True, slots=True)
class CallerSlot:
    """The offset from the stack pointer of an argument on the stack. It is known once all the saves are."""

    index: int


class Indexing(Enum):
    OFFSET = auto()
    POST_INCREMENT = auto()  # the access is at the base, which then gains the offset
    PRE_INCREMENT = auto()  # the base gains the offset, and the access is there
    WRITEBACK = auto()  # the base moves past a list of registers


@dataclass(frozen=True, slots=True)
class Address:
    base: Register
    offset: int | Register | CallerSlot = 0
    indexing: Indexing = Indexing.OFFSET
    misaligned: float = 0  # the share of accesses that are, which only the cost model asks
    shift: str = ""  # of a register for the offset, such as "lsl #1"


# Text is for what an assembler takes literally, such as "ror #8".
Operand = Register | Lane | RegisterList | Label | Address | int | str


def at(base: Register, offset: int | Register | CallerSlot = 0, misaligned: float = 0) -> Address:
    return Address(base, offset, Indexing.OFFSET, misaligned)


def indexed(base: Register, index: Register, shift: str, misaligned: float = 0) -> Address:
    return Address(base, index, Indexing.OFFSET, misaligned, shift)


def post_increment(base: Register, offset: int, misaligned: float = 0) -> Address:
    return Address(base, offset, Indexing.POST_INCREMENT, misaligned)


def pre_increment(base: Register, offset: int) -> Address:
    return Address(base, offset, Indexing.PRE_INCREMENT)


def writeback(base: Register) -> Address:
    return Address(base, 0, Indexing.WRITEBACK)


def register_list(*registers: Register) -> RegisterList:
    return RegisterList(registers)


def registers_in(operand: Operand) -> tuple[Register, ...]:
    """Every operand of every candidate kernel comes through here, and a `match` is slower."""
    if isinstance(operand, Register):
        return (operand,)
    if isinstance(operand, Address):
        return (operand.base, operand.offset) if isinstance(operand.offset, Register) else (operand.base,)
    if isinstance(operand, RegisterList):
        return operand.registers
    return (operand.vector,) if isinstance(operand, Lane) else ()
