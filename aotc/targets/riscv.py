"""The RISC-V calling convention and operand forms, for the assembly builder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from aotc.kernels.code import Definition, Struct, short_hash
from aotc.targets.assembly import CORE, Address, CallerSlot, Convention, Frame, Function, Instruction, Label, Register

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


class Routine(Function):
    """A RISC-V function. Its name gets a hash of its source, so layers share it exactly when they can."""

    def __init__(self, stem: str, parameters: Sequence[str], summary: str) -> None:
        super().__init__(RV32, stem, parameters, summary)
        self._detours: list[Instruction | Label] = []

    def constant(self, role: str, value: int) -> Register:
        register = self.take(role)
        self("li", register, value)
        return register

    def load(self, role: str, address: Address) -> Register:
        register = self.take(role)
        self("lw", register, address)
        return register

    def fields(self, pointer: Register, struct: type[Struct], names: Iterable[str]) -> dict[str, Register]:
        return {name: self.load(name, at(pointer, struct.offset_of(name))) for name in names}

    def spill(self, register: Register) -> Address:
        """Moves a value to the frame, and releases its register."""
        self("sw", register, slot := at(SP, self.local()))
        self.release(register)
        return slot

    def park(self, *registers: Register) -> Callable[[], None]:
        """Keeps their values in the frame. The result loads them back."""
        slots = {register: at(SP, self.local()) for register in registers}

        def move(mnemonic: str) -> None:
            for register, slot in slots.items():
                self(mnemonic, register, slot)

        move("sw")
        return partial(move, "lw")

    def add_constant(self, total: Register, base: Register, constant: int) -> None:
        """Of any size. A large one may need a free register."""
        if constant not in IMMEDIATES:
            with self.scope():
                addend = total if total != base else self.take("addend")
                self("li", addend, constant)
                self("add", total, base, addend)
        elif constant or total != base:
            self("addi", total, base, int(constant))

    def advance(self, pointer: Register, nbytes: int) -> None:
        self.add_constant(pointer, pointer, nbytes)

    @contextmanager
    def until(self, pointer: Register, end: Register | str) -> Iterator[None]:
        """A loop that runs at least once. The body moves the pointer."""
        with self.loop() as top:
            yield
            self("bne", pointer, end, top)

    @contextmanager
    def counted(self, left: Register) -> Iterator[None]:
        """A loop that counts a positive register down to zero."""
        with self.until(left, ZERO):
            self("addi", left, left, -1)
            yield

    @contextmanager
    def repeated(self, count: int) -> Iterator[None]:
        with self.scope(), self.counted(self.constant("left", count)) if count > 1 else nullcontext():
            yield

    @contextmanager
    def skipped_if(self, branch: str, *operands: Register | str) -> Iterator[None]:
        after = self.label()
        self(branch, *operands, after)
        yield
        self.place(after)

    @contextmanager
    def detour_if(self, branch: str, *operands: Register | str) -> Iterator[None]:
        """The body is rare, and goes at the end of the function: the usual path takes no jump."""
        there, back = self.label(), self.label()
        self(branch, *operands, there)
        self.place(back)
        usual, self.body = self.body, [there]
        yield
        self("j", back)
        self._detours += self.body
        self.body = usual

    def definition(self, needs: Sequence[Definition] = ()) -> Definition:
        if self._detours:
            with self.skipped_if("j"):
                self.body += self._detours
            self._detours = []
        plain = super().definition(needs)
        name = f"{self.name}_{short_hash(plain.source)}"
        return replace(plain, name=name, source=plain.source.replace(f"{self.name}(", f"{name}(", 1))
