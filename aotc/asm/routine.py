"""A finished function of assembly: its text, its size, its stack and its cycles, all derived from its instructions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from aotc.asm.clock import Clock
from aotc.asm.instruction_set import WORD, InstructionSet
from aotc.asm.instructions import Instruction
from aotc.asm.operands import Address, CallerSlot, Label, Lane, Operand, Register, RegisterList
from aotc.asm.tuning.decoding import Decoded, decode
from aotc.asm.tuning.microarchitecture import Microarchitecture

# How often a loop's body runs for each entry: a number, or the name under which `Routine.cycles` is given one.
Trips = float | str


class Frequency(NamedTuple):
    """How often code runs in one call: a number times some named counts."""

    factor: float = 1
    names: tuple[str, ...] = ()

    def times(self, trips: Trips) -> "Frequency":
        if isinstance(trips, str):
            return Frequency(self.factor, (*self.names, trips))
        return Frequency(self.factor * trips, self.names)


@dataclass
class Block:
    """Straight code. Only its last instruction may branch."""

    frequency: Frequency
    label: Label | None = None
    instructions: list[Instruction] = field(default_factory=list)
    exits: Frequency | None = None  # how often its branch, which closes a loop, is not taken
    is_as_written: bool = False  # whether each instruction must keep its place and its size

    @property
    def is_loop(self) -> bool:
        """All by itself."""
        return self.label is not None and self.instructions[-1].target == self.label


@dataclass(frozen=True, eq=False)
class Routine:
    isa: InstructionSet
    name: str
    parameters: Sequence[str]  # as C declares them
    summary: str
    blocks: Sequence[Block]  # saves and return included
    stack_bytes: int
    stores_apart: bool = False  # whether nothing that it stores through a pointer is ever loaded by it
    core: Microarchitecture | None = None  # that it is timed for, if not the one that its table is
    alignment: int = 0  # of its first instruction, in bytes, if that matters

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks for instruction in block.instructions]

    def cycles(self, **counts: float) -> float:
        """Of one call. `counts` are the trips of the loops that have names; others are ignored."""
        return sum(cycles * math.prod(counts[name] for name in names) for names, cycles in self._cycles.items())

    @property
    def code_bytes(self) -> int:
        return self.offsets[-1]

    @cached_property
    def offsets(self) -> list[int]:
        """Of each instruction, and of the end. Branches start narrow, and widen until all reach their targets."""
        instructions, firsts = (
            self.instructions,
            accumulate((len(each.instructions) for each in self.blocks), initial=0),
        )
        places = {block.label: first for block, first in zip(self.blocks, firsts, strict=False) if block.label}
        sizes = [each.size() for each in instructions]
        branches = {index: places[each.target] for index, each in enumerate(instructions) if each.target}
        while True:
            offsets = [0, *accumulate(sizes)]
            for index, target in branches.items():
                sizes[index] = instructions[index].size(offsets[target] - offsets[index])
            if sum(sizes) == offsets[-1]:
                return offsets

    def lines(self) -> Iterator[tuple[str, str]]:
        """The assembler's text, and a comment for each line. Labels are local, so routines may share them."""
        placed: set[Label] = set()
        yield from ((directive, "") for directive in self.isa.directives)
        if self.alignment:
            yield f".p2align {self.alignment.bit_length() - 1}", ""
        for block in self.blocks:
            if block.label:
                placed.add(block.label)
                yield f"{block.label.number}:", ""
            for each in block.instructions:
                operands = ", ".join([self._spell(operand, placed) for operand in each.operands])
                note = each.note or ", ".join({register.role: None for register in each.registers if register.role})
                yield f"{each.opcode.spelling or each.opcode.mnemonic} {operands}".rstrip(), note

    def decoded(self, instruction: Instruction) -> Decoded:
        operands = ", ".join(self._spell(operand, set()) for operand in instruction.operands)
        mnemonic, *literal = (instruction.opcode.spelling or instruction.opcode.mnemonic).split(maxsplit=1)
        return decode(mnemonic, " ".join([*literal, operands]))

    def _spell(self, operand: Operand, placed: set[Label]) -> str:
        if isinstance(operand, Register):  # as most are, and a `match` is slower
            return operand.physical
        if isinstance(operand, int):
            return f"{self.isa.immediate_prefix}{operand}"
        match operand:
            case Lane(vector, index):
                return f"{vector.physical}[{index}]"
            case RegisterList(registers):
                return f"{{{', '.join(each.physical for each in registers)}}}"
            case Label(number):
                return f"{number}{'b' if operand in placed else 'f'}"
            case Address(base, CallerSlot(index)):
                return self.isa.spell_address(Address(base, self.stack_bytes + WORD * index))
            case Address():
                return self.isa.spell_address(operand)
        return operand

    @cached_property
    def _cycles(self) -> dict[tuple[str, ...], float]:
        """A polynomial in the named counts."""
        terms, clock = defaultdict[tuple[str, ...], float](float), Clock()
        misaligned_cycles = (self.core or self.isa).misaligned_cycles
        for block in (each for each in self.blocks if each.instructions):
            cycles, at_exit = self._on_core(block, self.core) if self.core else self._by_table(block, clock)
            if misaligned_cycles:
                addresses = filter(None, (each.address for each in block.instructions))
                cycles += misaligned_cycles * sum(each.misaligned for each in addresses)
            terms[block.frequency.names] += block.frequency.factor * cycles
            if block.exits:
                terms[block.exits.names] += block.exits.factor * at_exit
        return dict(terms)

    @staticmethod
    def _by_table(block: Block, clock: Clock) -> tuple[float, float]:
        """The cycles of a block, and how many more when it leaves its loop."""
        last = block.instructions[-1]
        for _ in range(1 + block.is_loop):  # the second trip is like all later ones
            start = clock.now
            for instruction in block.instructions:
                clock.issue(instruction)
            clock.now += last.taken * last.opcode.timing.taken
        return clock.now - start, -last.opcode.timing.taken

    def _on_core(self, block: Block, core: Microarchitecture) -> tuple[float, float]:
        decoded, taken = list(map(self.decoded, block.instructions)), block.instructions[-1].taken
        jump = core.jump(decoded[-1])
        cycles = core.cycles(decoded, block.is_loop) + taken * jump + min(taken, 1 - taken) * core.mispredicted_cycles
        return cycles, core.mispredicted_cycles - jump
