"""The RISC-V calling convention and operand forms, for the assembly builder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aotc.targets.assembly import CORE, Address, CallerSlot, Convention, Frame, Function, Register

VECTOR = "vector"
SP = Register("sp", "stack")
ZERO = "zero"
IMMEDIATES = range(-2048, 2048)
_STACK_ALIGNMENT = 16
_ARGUMENTS = tuple(f"a{number}" for number in range(8))
_CALLEE_SAVED = (*(f"s{number}" for number in range(12)), "ra")


def _frame(used: Sequence[str], local_bytes: int) -> Frame:
    saved = [each for each in _CALLEE_SAVED if each in used]
    nbytes = local_bytes + 4 * len(saved)
    nbytes += -nbytes % _STACK_ALIGNMENT
    slots = [f"{register}, {nbytes - 4 * (index + 1)}(sp)" for index, register in enumerate(saved)]
    entry = [f"addi sp, sp, -{nbytes}", *(f"sw {slot}" for slot in slots)] if nbytes else []
    exit = [*(f"lw {slot}" for slot in slots), f"addi sp, sp, {nbytes}"] if nbytes else []
    return Frame(entry, [*exit, "ret"], nbytes)


# gp and tp are never offered. No vector register is the caller's.
RV32 = Convention(
    files={
        CORE: (*_ARGUMENTS, *(f"t{number}" for number in range(7)), *_CALLEE_SAVED),
        VECTOR: tuple(f"v{number}" for number in range(32)),
    },
    arguments=_ARGUMENTS,
    frame=_frame,
)


def at(base: Register, offset: int | CallerSlot = 0) -> Address:
    assert isinstance(offset, CallerSlot) or offset in IMMEDIATES, f"{offset} is out of reach of {base.role}"
    return Address("{}({})", offset, base)


def add_constant(asm: Function, total: Register, base: Register, constant: int) -> None:
    """Of any size. A large one needs a free register."""
    if constant in IMMEDIATES:
        if constant or total != base:
            asm("addi", total, base, constant)
        return
    with asm.scope():
        addend = total if total != base else asm.take("addend")
        asm("li", addend, constant)
        asm("add", total, base, addend)


@contextmanager
def skipped_if(asm: Function, branch: str, *operands: Register | str) -> Iterator[None]:
    """The body is jumped over when the branch is taken."""
    after = asm.label()
    asm(branch, *operands, after)
    yield
    asm.place(after)
