"""Builds a micro-kernel as one whole function of assembly, so that no compiler or optimisation level changes it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from aotc.kernels.code import Definition

CORE = "core"  # the general registers; a convention may name other files, such as "vector"


class OutOfRegistersError(AssertionError):
    """A fault in the kernel's generator: there is no spilling."""


@dataclass(frozen=True)
class Register:
    physical: str
    role: str = field(compare=False)

    def __str__(self) -> str:
        return self.physical


@dataclass(frozen=True)
class Label:
    number: int


@dataclass(frozen=True)
class Address:
    """An operand with registers inside, such as `Address("[{}, #4]!", pointer)` or `Address("8({})", pointer)`."""

    pattern: str
    parts: tuple["Operand", ...]

    def __init__(self, pattern: str, *parts: "Operand") -> None:
        vars(self).update(pattern=pattern, parts=parts)


@dataclass(frozen=True)
class CallerSlot:
    """The offset from the stack pointer of an argument on the stack. It is known once all the saves are."""

    index: int


Operand = Register | Label | Address | CallerSlot | int | str


@dataclass(frozen=True)
class Instruction:
    mnemonic: str
    operands: tuple[Operand, ...] = ()
    note: str = ""


@dataclass(frozen=True)
class Frame:
    """How a function keeps its caller's registers, and makes room for its locals at the stack pointer."""

    entry: Sequence[str]
    exit: Sequence[str]
    nbytes: int


@dataclass(frozen=True)
class Convention:
    files: Mapping[str, Sequence[str]]  # the registers that may be used, those that cost least first
    arguments: Sequence[str]
    frame: Callable[[Sequence[str], int], Frame]  # from the registers that were used and the bytes of locals
    immediate_prefix: str = ""


class Function:
    """Call it to append an instruction: `asm("smlad", total, pair, weights, total)`."""

    def __init__(self, convention: Convention, name: str, parameters: Sequence[str], summary: str) -> None:
        """`parameters` are C declarations such as "const int8_t *weights". Those that come in registers hold them."""
        self.convention, self.name, self.parameters, self.summary = convention, name, parameters, summary
        self.body: list[Instruction | Label] = []
        self._held: dict[str, Register] = {}
        self._used: set[str] = set()
        self._labels = self._local_bytes = 0
        roles = [re.findall(r"\w+", declaration)[-1] for declaration in parameters]
        pairs = zip(roles, convention.arguments, strict=False)
        self.arguments = [self.take(role, among=[physical]) for role, physical in pairs]
        self.stack_arguments = [CallerSlot(index) for index in range(len(roles) - len(self.arguments))]

    def __call__(self, mnemonic: str, *operands: Operand, note: str = "") -> None:
        self.body.append(Instruction(mnemonic, operands, note))

    def take(self, role: str, file: str = CORE, among: Sequence[str] | None = None) -> Register:
        """The first free register of a file, or of `among`. `role` names it in the emitted comments."""
        physical = next((each for each in among or self.convention.files[file] if each not in self._held), None)
        if physical is None:
            holders = ", ".join(each.role for each in self._held.values())
            raise OutOfRegistersError(f"{self.name} has no register left for {role}: it holds {holders}")
        self._used.add(physical)
        self._held[physical] = Register(physical, role)
        return self._held[physical]

    def take_many(self, role: str, count: int, file: str = CORE, among: Sequence[str] | None = None) -> list[Register]:
        return [self.take(f"{role}{index}", file, among) for index in range(count)]

    def release(self, *registers: Register) -> None:
        for register in registers:
            del self._held[register.physical]

    def reuse(self, register: Register, role: str) -> Register:
        """The same register under a new role."""
        self.release(register)
        return self.take(role, among=[register.physical])

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Releases the registers that are taken inside."""
        before = set(self._held)
        yield
        self.release(*(register for physical, register in list(self._held.items()) if physical not in before))

    def local(self, nbytes: int = 4) -> int:
        """The offset from the stack pointer of new room in the frame."""
        self._local_bytes += nbytes
        return self._local_bytes - nbytes

    def label(self) -> Label:
        self._labels += 1
        return Label(self._labels)

    def place(self, label: Label) -> Label:
        self.body.append(label)
        return label

    @contextmanager
    def loop(self) -> Iterator[Label]:
        """Gives the label of the top. The body ends with the branch back to it."""
        with self.scope():
            yield self.place(self.label())

    def definition(self, needs: Sequence[Definition] = ()) -> Definition:
        """`needs` are the types that the parameters mention."""
        used = [each for file in self.convention.files.values() for each in file if each in self._used]
        frame = self.convention.frame(used, self._local_bytes)
        lines = [*map(_quoted, frame.entry), *self._body_lines(frame), *map(_quoted, frame.exit)]
        parameters = ",\n".join(f"    AOTC_UNUSED {declaration}" for declaration in self.parameters)
        opening = f"/* {self.summary} */\nAOTC_ASSEMBLY void {self.name}(\n{parameters})\n{{\n    __asm__(\n"
        return Definition(self.name, opening + "\n".join(lines) + "\n    );\n}", tuple(needs), frame.nbytes)

    def _body_lines(self, frame: Frame) -> Iterator[str]:
        placed: set[Label] = set()

        def text(operand: Operand, is_inside: bool = False) -> str:
            match operand:
                case Label(number):
                    return f"{number}{'b' if operand in placed else 'f'}"
                case Address(pattern, parts):
                    return pattern.format(*(text(part, is_inside=True) for part in parts))
                case CallerSlot(index):
                    return text(frame.nbytes + 4 * index, is_inside)
                case Register() | str():
                    return str(operand)
            return f"{'' if is_inside else self.convention.immediate_prefix}{operand}"

        for item in self.body:
            if isinstance(item, Label):
                placed.add(item)
                yield f'    "{item.number}:\\n"'
            else:
                line = _quoted(f"{item.mnemonic} {', '.join(map(text, item.operands))}".rstrip())
                note = item.note or ", ".join(dict.fromkeys(_roles(item.operands)))
                yield f"{line:<52} /* {note} */" if note else line


def _quoted(line: str) -> str:
    return f'        "{line}\\n"'


def _roles(operands: Sequence[Operand]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Address):
            yield from _roles(operand.parts)
        elif isinstance(operand, Register):
            yield operand.role
