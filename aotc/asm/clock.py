"""An in-order core that starts one instruction at a time, as soon as its pipe is free and its operands are ready."""

from aotc.asm.instructions import Instruction, Pipe


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._free: dict[Pipe | str, float] = {}  # when each pipe and each register is, if that may be after `now`

    def start_of(self, instruction: Instruction) -> float:
        free = self._free
        start = max(self.now, free.get(instruction.opcode.timing.pipe, 0))
        for register in instruction.reads:
            if register in free and free[register] > start:
                start = free[register]
        return start

    def issue(self, instruction: Instruction) -> None:
        timing, start = instruction.opcode.timing, self.start_of(instruction)
        self.now = start + (timing.issue(instruction) if callable(timing.issue) else timing.issue)
        for pipe in timing.holds:
            self._free[pipe] = start + timing.hold
        if timing.latency > 1:
            moved = address.base.physical if (address := instruction.address) else None
            for register in instruction.writes:
                if register != moved or register == getattr(instruction.operands[0], "physical", None):
                    self._free[register] = start + timing.latency
