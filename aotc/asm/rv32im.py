"""RV32IM, sized with the compressed extension, and timed for a four-stage core such as the CV32E40P."""

from collections.abc import Callable, Iterator, Set

from aotc.asm.instruction_set import CORE, SP, WORD, Frame, InstructionSet, Line
from aotc.asm.instructions import MEMORY, Instruction, Opcode, Pipe, Table, Timing, rows
from aotc.asm.operands import Address, Label, Register, at

ZERO = Register("zero")
IMMEDIATES = range(-2048, 2048)
LOADS, STORES = {1: "lb", 2: "lh", 4: "lw"}, {1: "sb", 2: "sh", 4: "sw"}  # by their bytes
_STACK_ALIGNMENT = 16
_ARGUMENTS = tuple(f"a{number}" for number in range(8))
_CALLEE_SAVED = (*(f"s{number}" for number in range(12)), "ra")
_POPULAR = tuple(
    prefix + each for prefix in ("", "f") for each in ("s0", "s1", *_ARGUMENTS[:6])
)  # all that most compressed instructions reach
_SMALL = range(-32, 32)
_ALU, _LOAD = Timing(Pipe.ALU), Timing(Pipe.LOAD, latency=2)


def _is_always(_: Instruction) -> bool:
    return True


def _is_popular(instruction: Instruction) -> bool:
    return all(each.physical in _POPULAR or each == ZERO for each in instruction.registers)


def _is_in_place(instruction: Instruction) -> bool:
    return instruction.operands[0] == instruction.operands[1]


def _is_either_in_place(instruction: Instruction) -> bool:
    return instruction.operands[0] in instruction.operands[1:]


def _is_small(instruction: Instruction) -> bool:
    return instruction.operands[-1] in _SMALL


def _is_nonzero(instruction: Instruction) -> bool:
    return instruction.operands[-1] != 0


def _is_narrow_lui(instruction: Instruction) -> bool:
    return instruction.operands[1] in range(1, 32) or instruction.operands[1] in range(2**20 - 32, 2**20)


def _is_narrow_addi(instruction: Instruction) -> bool:
    total, base, constant = instruction.operands
    if base == SP != total and constant in range(WORD, 1024, WORD):
        return isinstance(total, Register) and total.physical in _POPULAR
    return constant == 0 or (
        total == base and (constant in _SMALL or (base == SP and constant in range(-512, 512, 16)))
    )


def is_narrow_access(instruction: Instruction) -> bool:
    data, address = instruction.operands
    assert isinstance(address, Address)
    if address.base == SP:
        return address.offset in range(0, 256, WORD)
    return data != ZERO and _is_popular(instruction) and address.offset in range(0, 128, WORD)


def _both(*conditions: Callable[[Instruction], bool]) -> Callable[[Instruction], bool]:
    return lambda instruction: all(condition(instruction) for condition in conditions)


def scalar_rows() -> Iterator[Opcode]:
    yield from rows("add", "wrr", _ALU, is_narrow=_is_either_in_place)
    yield from rows("and or xor", "wrr", _ALU, is_narrow=_both(_is_either_in_place, _is_popular))
    yield from rows("sub", "wrr", _ALU, is_narrow=_both(_is_in_place, _is_popular))
    yield from rows("sll srl sra sltu mul", "wrr", _ALU)
    yield from rows("mulh mulhsu mulhu", "wrr", Timing(Pipe.ALU, 5, latency=5))
    yield from rows("divu", "wrr", Timing(Pipe.ALU, 20, latency=20))
    yield from rows("addi", "wri", _ALU, is_narrow=_is_narrow_addi)
    yield from rows("andi", "wri", _ALU, is_narrow=_both(_is_in_place, _is_popular, _is_small))
    yield from rows("xori", "wri", _ALU)
    yield from rows("slli", "wri", _ALU, is_narrow=_both(_is_in_place, _is_nonzero))
    yield from rows("srli srai", "wri", _ALU, is_narrow=_both(_is_in_place, _is_popular, _is_nonzero))
    yield from rows("mv", "wr", _ALU, size=2)
    yield from rows("li", "wi", _ALU, is_narrow=_is_small)  # of 12 bits: `set` takes any value
    yield from rows("lui", "wi", _ALU, is_narrow=_is_narrow_lui)
    yield from rows("lla", "wl", Timing(Pipe.ALU, 2, latency=2), size=8)  # `auipc` and `addi`
    for nbytes, load in LOADS.items():
        access = {
            "access_bytes": nbytes,
            "offsets": IMMEDIATES,
            "is_narrow": is_narrow_access if nbytes == 4 else None,
        }
        yield from rows(load if nbytes == WORD else f"{load} {load}u", "wa", _LOAD, reads=(MEMORY,), **access)
        yield from rows(STORES[nbytes], "ra", Timing(Pipe.STORE), writes=(MEMORY,), **access)
    branch, jump = Timing(Pipe.BRANCH, taken=2), Timing(Pipe.BRANCH, taken=1)
    yield from rows("beq bne blt bge bgt ble bltu bgeu bgtu", "rrl", branch)
    # The assembler measures a branch forward from its wide form, so that its narrow one reaches 2 bytes less.
    yield from rows("beqz bnez", "rl", branch, is_narrow=_is_popular, narrow_reach=range(-256, 254))
    yield from rows("bltz bgez bgtz", "rl", branch)
    yield from rows("j", "l", jump, is_narrow=_is_always, narrow_reach=range(-2048, 2046))
    yield from rows("jr", "r", jump, size=2)
    yield from rows("ret", "", jump, size=2, reads=("ra",))


class Rv32im(InstructionSet):
    """gp and tp are never offered."""

    name, table = "rv32im", Table(scalar_rows())
    files = {CORE: (*_ARGUMENTS, *(f"t{number}" for number in range(7)), *_CALLEE_SAVED)}  # noqa: RUF012
    arguments = _ARGUMENTS
    saves = dict.fromkeys(_CALLEE_SAVED, ("sw", "lw"))  # how each register of the caller's is kept, and brought back
    load_word, store_word, jump = "lw", "sw", "j"
    products_per_cycle = 1.2
    cycles_per_instruction = 1.3

    def spell_address(self, address: Address) -> str:
        return f"{address.offset or ''}({address.base.physical})"

    def frame(self, written: Set[str], slot_bytes: int) -> Frame:
        saved = [Register(each) for each in self.saves if each in written]
        nbytes = slot_bytes + WORD * len(saved)
        nbytes += -nbytes % _STACK_ALIGNMENT
        slots = [(register, at(SP, nbytes - WORD * (index + 1))) for index, register in enumerate(saved)]
        entry: list[Line] = [
            ("addi", SP, SP, -nbytes),
            *((self.saves[each.physical][0], each, slot) for each, slot in slots),
        ]
        exit: list[Line] = [
            *((self.saves[each.physical][1], each, slot) for each, slot in slots),
            ("addi", SP, SP, nbytes),
        ]
        return Frame(entry if nbytes else [], [*(exit if nbytes else []), ("ret",)], nbytes)

    def move(self, to: Register, source: Register) -> list[Line]:
        return [("mv", to, source)]

    def set(self, register: Register, value: int) -> list[Line]:
        low = (value + 2048) % 4096 - 2048
        if not (high := (value - low >> 12) % 2**20):
            return [("li", register, low)]
        upper: Line = ("lui", register, high)
        return [upper, ("addi", register, register, low)] if low else [upper]

    def add(self, total: Register, base: Register, constant: int, spare: Callable[[], Register]) -> list[Line]:
        if constant in IMMEDIATES:
            return [("addi", total, base, constant)]
        addend = total if total != base else spare()
        return [*self.set(addend, constant), ("add", total, base, addend)]

    def branch_unless_equal(self, a: Register, b: Register, target: Label) -> list[Line]:
        return [("bnez", a, target) if b == ZERO else ("bne", a, b, target)]

    def count_down(self, counter: Register, step: int, top: Label) -> list[Line]:
        return [("addi", counter, counter, -step), ("bnez" if step == 1 else "bgtz", counter, top)]


RV32IM = Rv32im()
LAST_FIRST = RV32IM.files[CORE][::-1]  # to take from, so that those which compressed accesses reach stay free
