"""What the builder needs to know of an instruction set: its table, its registers and ABI, and a few idioms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from typing import ClassVar, NamedTuple

from aotc.asm.instructions import Instruction, Table
from aotc.asm.operands import Address, Label, Operand, Register

CORE, FLOAT, VECTOR = "core", "float", "vector"  # files of registers. An instruction set may have others.
SP = Register("sp", "stack")
WORD = 4

Line = tuple[str, *tuple[Operand, ...]]  # a mnemonic and its operands


class Frame(NamedTuple):
    """How a function keeps its caller's registers, makes room for its slots at the stack pointer, and returns."""

    entry: Sequence[Line]
    exit: Sequence[Line]
    nbytes: int


class InstructionSet(ABC):
    name: ClassVar[str]
    table: ClassVar[Table]
    files: ClassVar[Mapping[str, Sequence[str]]]  # the registers that may be used, those that cost least first
    arguments: ClassVar[Sequence[str]]
    directives: ClassVar[Sequence[str]] = ()  # that each function starts with
    immediate_prefix: ClassVar[str] = ""
    load_word: ClassVar[str]
    store_word: ClassVar[str]
    jump: ClassVar[str]
    is_scheduled: ClassVar[bool] = False  # whether the builder reorders each basic block for the pipes
    aligns_loops: ClassVar[bool] = False  # whether it has both sizes of instruction, and a jump minds the difference
    misaligned_cycles: ClassVar[float] = 0
    products_per_cycle: ClassVar[float]  # more than any loop of it multiplies and adds
    cycles_per_instruction: ClassVar[float]  # of what a C compiler makes of a driver

    def instruction(self, mnemonic: str, *operands: Operand) -> Instruction:
        return Instruction(self.table.find(mnemonic, len(operands)), operands)

    @abstractmethod
    def spell_address(self, address: Address) -> str: ...

    @abstractmethod
    def frame(self, written: Set[str], slot_bytes: int) -> Frame:
        """Of a leaf function that writes these registers."""

    @abstractmethod
    def move(self, to: Register, source: Register) -> list[Line]: ...

    @abstractmethod
    def set(self, register: Register, value: int) -> list[Line]:
        """To any 32-bit value."""

    @abstractmethod
    def add(self, total: Register, base: Register, constant: int, spare: Callable[[], Register]) -> list[Line]:
        """Any 32-bit constant but 0. `spare` gives a free register."""

    @abstractmethod
    def branch_unless_equal(self, a: Register, b: Register, target: Label) -> list[Line]: ...

    @abstractmethod
    def count_down(self, counter: Register, step: int, top: Label) -> list[Line]:
        """Takes the step off, and branches if anything is left."""
