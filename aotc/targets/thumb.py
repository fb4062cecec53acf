"""The Arm procedure call standard and the operand forms of Thumb-2, for the assembly builder."""

from collections.abc import Sequence

from aotc.targets.assembly import CORE, Address, CallerSlot, Convention, Frame, Register

VECTOR = "vector"
SP = Register("sp", "stack")
_CALLEE_SAVED = (*(f"r{number}" for number in range(4, 12)), "lr")


def _frame(used: Sequence[str], local_bytes: int) -> Frame:
    saved = [each for each in _CALLEE_SAVED if each in used]
    saved += ["lr"] if saved and "lr" not in saved else []
    # Of the vector registers, q4 to q7 are the caller's, as d8 to d15.
    last_double = max((2 * int(each[1:]) + 1 for each in used if each.startswith("q")), default=0)
    doubles = max(0, last_double - 7)
    local_bytes += -local_bytes % 4
    steps = [
        (saved, f"push {{{', '.join(saved)}}}", f"pop {{{', '.join(saved).replace('lr', 'pc')}}}"),
        (doubles, f"vpush {{d8-d{last_double}}}", f"vpop {{d8-d{last_double}}}"),
        (local_bytes, f"sub sp, sp, #{local_bytes}", f"add sp, sp, #{local_bytes}"),
    ]
    entry = [".syntax unified", *(forward for is_needed, forward, _ in steps if is_needed)]
    exit = [*(back for is_needed, _, back in reversed(steps) if is_needed), *([] if saved else ["bx lr"])]
    return Frame(entry, exit, 4 * len(saved) + 8 * doubles + local_bytes)


# For leaf functions, which need the stack aligned only to a word.
THUMB2 = Convention(
    files={CORE: ("r0", "r1", "r2", "r3", "r12", *_CALLEE_SAVED), VECTOR: tuple(f"q{number}" for number in range(8))},
    arguments=("r0", "r1", "r2", "r3"),
    frame=_frame,
    immediate_prefix="#",
)


def at(base: Register, offset: int | Register | CallerSlot = 0) -> Address:
    if isinstance(offset, Register):
        return Address("[{}, {}]", base, offset)
    return Address("[{}, #{}]", base, offset) if offset else Address("[{}]", base)


def post_increment(base: Register, offset: int) -> Address:
    return Address("[{}], #{}", base, offset)


def writeback(base: Register) -> Address:
    return Address("{}!", base)


def register_list(*registers: Register) -> Address:
    """For a load or store multiple, which goes by register number: they must be given in that order."""
    numbers = [14 if each.physical == "lr" else int(each.physical[1:]) for each in registers]
    assert numbers == sorted(numbers), f"{[each.role for each in registers]} are not in ascending registers"
    return Address("{{" + ", ".join(["{}"] * len(registers)) + "}}", *registers)
