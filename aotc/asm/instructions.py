"""An instruction is a row of a table, with operands. All that is known of it comes from that row."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any

from aotc.asm.operands import Address, Indexing, Label, Lane, Operand, Register, RegisterList, registers_in

MEMORY = "memory"  # among what an instruction reads and writes, beside registers and flags


class UndeclaredError(AssertionError):
    """A fault in a tile's generator: its instruction set has no row for an instruction."""


class Pipe(IntEnum):  # which hashes much faster than an Enum, for the clock
    ALU = auto()
    LOAD = auto()
    STORE = auto()
    BRANCH = auto()  # ends a basic block
    VECTOR_ALU = auto()
    VECTOR_MULTIPLY = auto()


@dataclass(frozen=True)
class Timing:
    """In cycles from the instruction's start, on the core that its instruction set is tuned for."""

    pipe: Pipe
    issue: float | Callable[["Instruction"], float] = 1  # until the next instruction may start
    latency: int = 1  # until its results may be used
    holds: tuple[Pipe, ...] = ()  # the pipes in which nothing else starts for `hold` cycles
    hold: int = 0
    taken: int = 0  # more, for a branch that is


# The letters of a signature, and the operands that each takes.
_KINDS: dict[str, tuple[type, ...]] = {
    "w": (Register, RegisterList, Lane),  # written
    "r": (Register, RegisterList, Lane),  # read
    "m": (Register, Lane),  # modified: both read and written
    "x": (Register, int, str),  # read, or an immediate
    "i": (int, str),
    "a": (Address,),  # its registers are read, and its base is written if it is indexed so
    "l": (Label,),
}


@dataclass(frozen=True)
class Opcode:
    mnemonic: str
    signature: str  # a letter for each operand
    timing: Timing
    size: int = 4
    is_narrow: Callable[["Instruction"], bool] | None = None  # whether it has a form of 2 bytes for these operands
    narrow_reach: range = range(0)  # of a branch's narrow form, in bytes from its own start
    reads: tuple[str, ...] = ()  # beside its operands: memory, flags, mode registers
    writes: tuple[str, ...] = ()
    governs: int = 0  # how many instructions after it it makes conditional
    access_bytes: int = 0  # of a load or a store
    offsets: range = range(0)  # that its address may have
    stack_offsets: range = range(0)  # the same from the stack pointer, if they are others
    steps: range = range(0)  # that it can add to its base afterwards
    takes_index: bool = True  # false where an assembler would take a register for the offset, and drop it
    spelling: str = ""  # if that is not its mnemonic

    def offsets_from(self, base: Register) -> range:
        return self.stack_offsets if self.stack_offsets and base.physical == "sp" else self.offsets


def rows(mnemonics: str, signatures: str, timing: Timing, **more: Any) -> Iterator[Opcode]:
    """One for each of the mnemonics with each of the signatures. Both are separated by spaces."""
    for mnemonic in mnemonics.split():
        for signature in signatures.split() or [""]:
            yield Opcode(mnemonic, signature, timing, **more)


class Instruction:
    __slots__ = ("address", "mode", "note", "opcode", "operands", "reads", "taken", "writes")

    def __init__(
        self, opcode: Opcode, operands: Sequence[Operand], note: str = "", mode: Hashable = None, taken: float = 1
    ) -> None:
        """`mode` is what the mode register holds, if there is one. A branch is `taken` so often."""
        self.opcode, self.operands, self.note, self.mode, self.taken = opcode, operands, note, mode, taken
        self.reads, self.writes = set(opcode.reads), set(opcode.writes)
        self.address: Address | None = None
        for letter, operand in zip(opcode.signature, operands, strict=True):
            if not isinstance(operand, _KINDS[letter]):
                raise UndeclaredError(f"{opcode.mnemonic} takes {opcode.signature!r}, where {operand!r} is no {letter}")
            if isinstance(operand, Address):
                self.address = operand
                self._check_address(operand)
            for register in registers_in(operand):
                if letter != "w":
                    self.reads.update(register.physicals)
                if letter in "wm":
                    self.writes.update(register.physicals)

    @property
    def target(self) -> Label | None:
        return last if self.operands and isinstance(last := self.operands[-1], Label) else None

    @property
    def registers(self) -> list[Register]:
        return [register for operand in self.operands for register in registers_in(operand)]

    def size(self, distance: int = 0) -> int:
        """In bytes. For a branch it depends on how far its target is."""
        opcode = self.opcode
        if opcode.is_narrow and opcode.is_narrow(self) and (distance in opcode.narrow_reach or not self.target):
            return 2
        return opcode.size

    def _check_address(self, address: Address) -> None:
        is_step = address.indexing in (Indexing.POST_INCREMENT, Indexing.PRE_INCREMENT)
        reach = self.opcode.steps if is_step else self.opcode.offsets_from(address.base)
        if isinstance(address.offset, int) and address.offset and address.offset not in reach:
            raise UndeclaredError(f"{self.opcode.mnemonic} does not reach {address.offset} from {address.base.role}")
        if not self.opcode.takes_index and isinstance(address.offset, Register):
            raise UndeclaredError(f"{self.opcode.mnemonic} cannot add {address.offset.role} to {address.base.role}")
        if address.indexing is not Indexing.OFFSET:
            self.writes.add(address.base.physical)


class Table:
    def __init__(self, *opcodes: Iterable[Opcode]) -> None:
        self._rows: dict[tuple[str, int], Opcode] = {}
        for opcode in (each for group in opcodes for each in group):
            known = self._rows.setdefault((opcode.mnemonic, len(opcode.signature)), opcode)
            assert known is opcode, f"{opcode.mnemonic} has two rows for {len(opcode.signature)} operands"

    def __iter__(self) -> Iterator[Opcode]:
        return iter(self._rows.values())

    def find(self, mnemonic: str, operands: int) -> Opcode:
        if not (opcode := self._rows.get((mnemonic, operands))):
            raise UndeclaredError(f"The table has no row for {mnemonic} with {operands} operands")
        return opcode
