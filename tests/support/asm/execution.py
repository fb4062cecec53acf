"""Runs instructions in QEMU from given states of the whole machine. A state is a row of bytes."""

from pathlib import Path

import numpy as np

from aotc.asm.instruction_set import FLOAT, VECTOR
from aotc.asm.instructions import MEMORY
from aotc.device.process import run_tool
from aotc.device.qemu import machine_command
from aotc.targets.boards import find_board
from tests.support.asm import assembler
from tests.support.tools import require

PASSED, TAKEN, TRAPPED = range(3)  # what "pc" holds after a run. Before it, it holds where to start.
MEMORY_BYTES = 256
_ARM_WORDS = "r0 r1 r2 r3 r4 r5 r6 - r8 r9 r10 r11 r12 sp lr pc flags ge p0 fpscr"
_RISCV_WORDS = "- ra sp gp - t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6"
_RISCV_FLOATS = (
    "ft0 ft1 ft2 ft3 ft4 ft5 ft6 ft7 fs0 fs1 fa0 fa1 fa2 fa3 fa4 fa5 "
    "fa6 fa7 fs2 fs3 fs4 fs5 fs6 fs7 fs8 fs9 fs10 fs11 ft8 ft9 ft10 ft11"
)
_UNIT = 144  # where the vector or float registers start, after all the words
# The bits that count. The sticky flags of saturation and of float exceptions do not, for nothing reads them.
_BITS = {"flags": 0xF000_0000, "ge": 0xF_0000, "p0": 0xFFFF, "vxrm": 3, "fpscr": 0xF000_0000}
_SEMIHOSTING = {"SYS_OPEN": 1, "SYS_WRITE": 5, "SYS_READ": 6, "SYS_EXIT": 0x18, "APPLICATION_EXIT": 0x20026}


class Emulator:
    """One image, with a case for each sample."""

    def __init__(self, machine, samples, work):
        require(machine.tool("ld"), machine.target.family.qemu)
        self._machine, self._samples, self._work = machine, samples, work
        words = (_ARM_WORDS if machine.is_arm else f"{_RISCV_WORDS} pc vl vtype vxrm").split()
        vectors, floats = (machine.isa.files.get(file, ()) for file in (VECTOR, FLOAT))
        if floats and not machine.is_arm:
            floats = _RISCV_FLOATS.split()
        has_ge = machine.core != "cortex-m0plus"
        absent = {"-", *([] if vectors else ["p0", "vl", "vtype", "vxrm"]), *([] if has_ge else ["ge"])}
        absent |= set() if floats else {"fpscr"}
        self.places = {name: slice(4 * n, 4 * n + 4) for n, name in enumerate(words) if name not in absent}
        unit, width = (vectors, 16) if vectors else (floats, 4)
        self.places |= {name: slice(_UNIT + width * n, _UNIT + width * (n + 1)) for n, name in enumerate(unit)}
        self.state_bytes = _UNIT + width * len(unit) + MEMORY_BYTES
        self.places[MEMORY] = slice(self.state_bytes - MEMORY_BYTES, self.state_bytes)
        self._mask = np.zeros((1, self.state_bytes), np.uint8)
        for name, place in self.places.items():
            self._mask[:, place] = 0xFF
            if name in _BITS:
                self.word(self._mask, name)[:] = _BITS[name]

        names = {name.upper(): 4 * words.index(name) for name in ("pc", "vl", "vtype", *_BITS) if name in words}
        names |= {"PASSED": PASSED, "TAKEN": TAKEN, "TRAPPED": TRAPPED, "READING": 1, "WRITING": 5, **_SEMIHOSTING}
        names |= {"UNIT": _UNIT, "STATE_BYTES": self.state_bytes}
        names |= {"HAS_VECTORS": bool(vectors), "HAS_FLOATS": bool(floats), "HAS_GE": has_ge}
        symbols = self._link(names)
        self.memory = symbols["state"] + self.places[MEMORY].start  # its address
        self.taken = symbols["taken"] | machine.is_arm
        self.entries = [symbols[f"case{index}"] | machine.is_arm for index in range(len(samples))]

    def word(self, states, name):
        """A view of one register in many states."""
        return states[..., self.places[name]].view("<u4")[..., 0]

    def random_states(self, rng, count):
        return rng.integers(0, 256, (count, self.state_bytes), np.uint8) & self._mask

    def run(self, states):
        """The first axis is that of the samples."""
        states.tofile(self._work / "before")
        qemu = machine_command(find_board(self._machine.target.stand_in))
        run_tool([*qemu, "-serial", "none", "-semihosting", "-kernel", "cases.elf"], directory=self._work, seconds=120)
        after = np.fromfile(self._work / "after", np.uint8)
        assert after.size == states.size, f"{self._samples[after.size // states[0].size].text} faults"
        return after.reshape(states.shape) & self._mask

    def _link(self, names):
        machine = self._machine
        harness = Path(__file__).with_name("thumb.s" if machine.is_arm else "riscv.s").read_text()
        lines = [*(f".set {name}, {int(value)}" for name, value in names.items()), harness]
        for index, sample in enumerate(self._samples):
            lines += ["1: leave taken", f"case{index}:", *sample.piece, "leave passed", "2: leave taken"]
        (self._work / "cases.s").write_text("\n".join([*lines, ""]))
        run_tool([*assembler.command(machine), "cases.s", "-o", "cases.o"], directory=self._work)
        code, data = (0, 0x2000_0000) if machine.is_arm else (0x8000_0000, 0x8100_0000)
        layout = [
            f"-Ttext={code:#x}",
            f"-Tbss={data:#x}",
            f"-e{code:#x}",
            *([] if machine.is_arm else ["-melf32lriscv"]),
        ]
        run_tool([machine.tool("ld"), "-n", *layout, "cases.o", "-o", "cases.elf"], directory=self._work)
        return assembler.symbols(machine, self._work / "cases.elf")
