"""Register groups and element widths for a function that works on a fixed number of lanes.

Groups are sized for the least VLEN, and no code depends on where a lane is in its group, so any VLEN is right.
"""

from collections.abc import Sequence
from enum import IntEnum

from aotc.targets.assembly import Address, Label, OutOfRegistersError, Register
from aotc.targets.riscv import RV32, VECTOR, ZERO, Routine

LEAST_VLEN = 128


class RoundingMode(IntEnum):
    """The values of vxrm."""

    NEAREST_UP = 0
    NEAREST_EVEN = 1
    DOWN = 2
    ODD = 3


def group_size(lanes: int, bits: int) -> int:
    """In registers, which is also the cycles of an instruction that writes the group."""
    return max(1, lanes * bits // LEAST_VLEN)


def lanes_at(pointer: Register) -> Address:
    return Address("({})", pointer)


class VectorRoutine(Routine):
    def __init__(self, stem: str, parameters: Sequence[str], summary: str, lanes: int) -> None:
        super().__init__(stem, parameters, summary)
        self.lanes = lanes
        self._bits: int | None = None  # the element width in force, if it is known

    def group(self, role: str, bits: int) -> Register:
        """The first register of a free group for elements of this width."""
        file, size = RV32.files[VECTOR], group_size(self.lanes, bits)
        for start in range(0, len(file), size):
            if not any(physical in self._held for physical in file[start : start + size]):
                return [self.take(role, among=[physical]) for physical in file[start : start + size]][0]  # noqa: RUF015
        raise OutOfRegistersError(f"{self.name} has no group of {size} registers left for {role}")

    def groups(self, role: str, count: int, bits: int) -> list[Register]:
        return [self.group(f"{role}{index}", bits) for index in range(count)]

    def set_length(self, granted: Register | str, wanted: Register, bits: int) -> None:
        self("vsetvli", granted, wanted, self._type(bits))
        self._bits = bits

    def take_block(self, left: Register) -> Register:
        """Sets the vector length to the lanes, or to what is left if that is less, and takes it off `left`."""
        count = self.constant("count", self.lanes)
        with self.skipped_if("bge", left, count):
            self("mv", count, left)
        self.set_length(ZERO, count, 8)
        self("sub", left, left, count)
        return count

    def elements(self, bits: int) -> None:
        """Sets the element width, and keeps the vector length."""
        if bits != self._bits:
            self("vsetvli", ZERO, ZERO, self._type(bits))
        self._bits = bits

    def rounding(self, mode: RoundingMode) -> None:
        self("csrwi", "vxrm", int(mode), note=f"round {mode.name.lower().replace('_', ' ')}")

    def place(self, label: Label) -> Label:
        self._bits = None
        return super().place(label)

    def _type(self, bits: int) -> str:
        multiplier = "mf2" if self.lanes * bits < LEAST_VLEN else f"m{group_size(self.lanes, bits)}"
        return f"e{bits}, {multiplier}, ta, ma"
