"""Models the cycles that firmware would take, from the instructions that it executes in QEMU."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from functools import cache
from pathlib import Path

from aotc.device.image import Image
from aotc.device.meter.timing import Instruction, timing_of
from aotc.device.process import run_tool, scratch_directory
from aotc.device.toolchain import find_gnu_tool, find_toolchain
from aotc.errors import InputError, ToolError
from aotc.targets.cores import TARGETS, Architecture, Target, find_target
from aotc.targets.memories import Memory

_COUNTS_FILE = "counts"
_NO_CACHE = 0, 4, 1  # it has no bytes, and is read by the word


@dataclass
class Reading:
    """What one metered call cost."""

    functions: Counter[str] = field(default_factory=Counter)  # modelled cycles, callees left out
    stalls: int = 0  # of those cycles, the ones spent waiting for memory
    instructions: int = 0
    misaligned: int = 0

    @property
    def cycles(self) -> int:
        return self.functions.total()


@dataclass(frozen=True)
class _Line:
    function: str
    mnemonic: str
    operands: str


class Meter:
    """Meters each stretch of an image that runs from the label meter_start to meter_stop. It may call into others."""

    def __init__(self, target: Target, image: Image, work: Path, *others: Image) -> None:
        if not target.pipeline:
            modelled = ", ".join(name for name, each in TARGETS.items() if each.pipeline)
            raise InputError(f"There is no cycle model of {target.name}. These have one: {modelled}.")
        self._timing = timing_of(target.pipeline)
        self._image, self._work = image, work
        self._code = dict(line for each in (image, *others) for line in _disassemble(target, each.path, work).items())
        self._costs: dict[str, tuple[str, int, int, int, int]] = {}

    def qemu_arguments(self, memories: Iterable[Memory] = ()) -> list[str]:
        """For a QEMU that is started in the work directory. Any other memory than these has no waits."""
        (self._work / "meter.so").write_bytes(_plugin())
        start, stop = (self._image.symbols[label].address for label in ("meter_start", "meter_stop"))
        slow = "".join(f",memory={_described(each)}" for each in memories if each.jump_wait)
        return ["-plugin", f"./meter.so,start={start},stop={stop},out={_COUNTS_FILE}{slow}"]

    def readings(self) -> list[Reading]:
        """One for each metered call, in order, once QEMU has ended."""
        readings = []
        for call in (self._work / _COUNTS_FILE).read_text().split("\n\n")[:-1]:
            readings.append(reading := Reading())
            for block in call.splitlines():
                if block not in self._costs:
                    self._costs[block] = self._cost(block)
                function, cycles, stalls, instructions, misaligned = self._costs[block]
                reading.functions[function] += cycles + stalls
                reading.stalls += stalls
                reading.instructions += instructions
                reading.misaligned += misaligned
        return readings

    def _cost(self, counts: str) -> tuple[str, int, int, int, int]:
        """A block's function, then its cycles, stalls, instructions and misaligned accesses over all its runs."""
        fields = counts.split()
        runs, jumps, vtype, stalls = map(int, fields[:4])
        rows = [tuple(map(int, row.split(":"))) for row in fields[4:]]
        lines = [self._code[address] for address, _, _ in rows]
        block = [
            Instruction(line.mnemonic, line.operands, accesses / runs, misaligned / runs)
            for line, (_, accesses, misaligned) in zip(lines, rows, strict=True)
        ]
        place = f"near {rows[0][0]:#x} in {lines[0].function}"
        if any(instruction.mnemonic.startswith(".") for instruction in block):
            raise ToolError(f"Cannot model the raw instruction words {place}.")
        if any(instruction.misaligned and instruction.mnemonic.startswith(("vld", "vst")) for instruction in block):
            raise ToolError(f"A misaligned vector access {place}: silicon faults, though QEMU does not.")
        cycles = runs * self._timing.block(block, vtype) + jumps * self._timing.jump(block[-1])
        cycles += min(jumps, runs - jumps) * self._timing.mispredicted
        return lines[0].function, round(cycles), stalls, runs * len(rows), sum(row[2] for row in rows)


def _described(memory: Memory) -> str:
    caches = (number for each in (memory.cache, memory.data_cache) for number in (astuple(each) if each else _NO_CACHE))
    waits = memory.wait_cycles, memory.fetch_wait, memory.jump_wait
    return ":".join(map(str, (memory.origin, memory.bytes, *waits, *caches)))


@cache
def _plugin() -> bytes:
    with scratch_directory() as work:
        source, library = Path(__file__).with_name("plugin.c"), work / "meter.so"
        return find_toolchain(find_target("host")).link([source], library, ["-shared", "-fPIC"]).read_bytes()


def _disassemble(target: Target, elf: Path, work: Path) -> dict[int, _Line]:
    objcopy, objdump = (find_gnu_tool(target, tool) for tool in ("objcopy", "objdump"))
    if not objcopy or not objdump:
        packages = target.family.gnu_packages
        raise ToolError(
            f"Modelling cycles needs GNU objdump for {target.name} (on Debian: apt-get install {packages})."
        )
    if target.architecture is Architecture.RISCV:  # mapping symbols would hide the vector instructions
        run_tool([objcopy, "-w", "-N", "$x*", elf, elf := work / "unmapped.elf"])
    code, function = {}, ""
    for line in run_tool([objdump, "-d", "--no-show-raw-insn", *target.objdump_flags.split(), elf]).splitlines():
        if label := re.match(r"[0-9a-f]+ <([^.].*)>:", line):
            function = label[1]
        elif instruction := re.match(r"\s*([0-9a-f]+):\t(\S+)\s*([^@;<]*)", line):
            code[int(instruction[1], 16)] = _Line(function, instruction[2], instruction[3])
    return code
