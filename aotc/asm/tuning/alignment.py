"""Starts loops on words, and on cache lines where that decides whether they fit.

A core that fetches a word at a time needs two fetches for a 32-bit instruction across two.
"""

from dataclasses import replace
from itertools import accumulate

from aotc.asm.instruction_set import SP, WORD
from aotc.asm.instructions import Instruction, Pipe
from aotc.asm.routine import Block, Frequency, Routine


def with_aligned_loops(routine: Routine) -> Routine:
    """Gives an instruction before each loop its 32-bit form, which takes no cycle as a `nop` would."""
    blocks = [replace(each, instructions=list(each.instructions)) for each in routine.blocks]
    tops, since = _wide_loop_tops(blocks), 0
    for top in tops:
        offsets = replace(routine, blocks=blocks).offsets
        firsts = list(accumulate((len(each.instructions) for each in blocks), initial=0))
        if offsets[firsts[top]] % WORD and not _widen_one(blocks[since:top]):
            blocks[top - 1].instructions.append(routine.isa.instruction("nop.n"))
        since = top
    return replace(routine, blocks=blocks, alignment=WORD) if tops else routine


def within_cache(routine: Routine, cache_bytes: int, line_bytes: int) -> Routine:
    """A loop that all but fills the cache fits only if it starts early in a line. If not, every line of it misses."""
    firsts = list(accumulate((len(each.instructions) for each in routine.blocks), initial=0))
    starts = {block.label: routine.offsets[first] for block, first in zip(routine.blocks, firsts, strict=False)}
    ends = zip(routine.blocks, (routine.offsets[first] for first in firsts[1:]), strict=True)
    loops = [range(starts[block.instructions[-1].target], end) for block, end in ends if block.exits]
    tight = [loop for loop in loops if cache_bytes - line_bytes < len(loop) <= cache_bytes]

    def overflowing(padding: int) -> int:
        return sum((padding + loop.start) % line_bytes + len(loop) > cache_bytes for loop in tight)

    if not tight:
        return routine
    padding = min(range(0, line_bytes, WORD), key=overflowing)
    nops = Block(Frequency(), None, [routine.isa.instruction("nop.n")] * (padding // 2))
    return replace(routine, blocks=[nops, *routine.blocks], alignment=line_bytes)


def _wide_loop_tops(blocks: list[Block]) -> list[int]:
    """The indices of the blocks that a loop jumps back to, if they start with a 32-bit instruction."""
    targets = {each.instructions[-1].target for each in blocks if each.exits}
    tops = []
    for index, block in enumerate(blocks):
        if block.label in targets:
            first = next(each for each in blocks[index:] if each.instructions)
            if first.instructions[0].size() == WORD and not first.is_as_written:
                tops.append(index)
    return tops


def _widen_one(blocks: list[Block]) -> bool:
    """Loads come last, since one that lies across two words may not pipeline."""
    places = [
        (block.instructions, index)
        for block in blocks
        if not block.is_as_written
        for index, each in enumerate(block.instructions)
        if can_widen(each)
    ]
    if not places:
        return False
    instructions, index = min(reversed(places), key=lambda place: place[0][place[1]].opcode.timing.pipe is Pipe.LOAD)
    instructions[index] = widened(instructions[index])
    return True


def can_widen(instruction: Instruction) -> bool:
    """The wide forms of arithmetic take the stack pointer in fewer places, and those of lists need two registers."""
    opcode = instruction.opcode
    is_plain = opcode.timing.pipe is not Pipe.BRANCH and (instruction.address or SP.physical not in instruction.reads)
    return bool(is_plain and opcode.is_narrow and instruction.size() < WORD)


def widened(narrow: Instruction) -> Instruction:
    opcode, operands = narrow.opcode, narrow.operands
    if opcode.signature.startswith("m"):  # clang wants the first operand twice
        opcode, operands = replace(opcode, signature=f"wr{opcode.signature[1:]}"), (operands[0], *operands)
    return Instruction(replace(opcode, is_narrow=None, spelling=f"{opcode.mnemonic}.w"), operands, narrow.note)
