"""Idioms for functions that need more values than there are registers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aotc.kernels.code import short_hash
from aotc.targets.assembly import Address, Function, Label, Register
from aotc.targets.thumb import SP, at

LOW = tuple(f"r{number}" for number in range(8))  # a load between these has a 16-bit form
REACH = 4096  # of a load's or a store's offset
SUFFIXES = {1: "b", 2: "h", 4: ""}  # of loads and stores, by their bytes


def hashed_name(stem: str, shape: object) -> str:
    return f"{stem}_{short_hash(repr(shape))}"


def new_slot(asm: Function) -> Address:
    return at(SP, asm.local())


def spill(asm: Function, register: Register) -> Address:
    """Moves a value to the frame, and releases its register."""
    slot = new_slot(asm)
    asm("str", register, slot)
    asm.release(register)
    return slot


def caller_slots(asm: Function) -> list[Address]:
    return [at(SP, each) for each in asm.stack_arguments]


def load_words(asm: Function, registers: Sequence[Register], base: Register, offset: int = 0) -> None:
    """Single loads, which pipeline with the loads around them as a load multiple does not."""
    for index, register in enumerate(registers):
        asm("ldr", register, at(base, offset + 4 * index))


def branch_unless_at(asm: Function, pointer: Register, end: Address, target: Label) -> None:
    with asm.scope():
        asm("ldr", limit := asm.take("end"), end)
        asm("cmp", pointer, limit)
        asm("bne", target)


@contextmanager
def counted_loop(asm: Function, counter: Register) -> Iterator[None]:
    """Runs its body as often as the counter says, which is at least once."""
    with asm.loop() as top:
        yield
        asm("subs", counter, counter, 1)
        asm("bne", top)


def add_constant(asm: Function, register: Register, value: int) -> None:
    """Of any size, leaving the flags alone."""
    magnitude, mnemonic = abs(value), "add" if value > 0 else "sub"
    while magnitude:
        low_bits = 0 if magnitude < REACH else magnitude.bit_length() - 8
        part = magnitude >> low_bits << low_bits
        asm(mnemonic, register, register, part)
        magnitude -= part
