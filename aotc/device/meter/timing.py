"""Cycle models: what one run of a basic block costs on each core, with zero-wait-state memory.

They are estimates from the cores' published instruction timings, not measurements of silicon.
They exist so that a load-multiple, a wide vector or a taken branch is not counted as one step.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from aotc.asm import Microarchitecture
from aotc.asm.tuning.decoding import Kind, decode
from aotc.targets.cores import Pipeline


@dataclass(frozen=True)
class Instruction:
    mnemonic: str
    operands: str
    accesses: float  # memory accesses per run
    misaligned: float  # of those, how many were misaligned


@dataclass(frozen=True)
class Timing:
    block: Callable[[list[Instruction], int], float]  # (instructions, vtype instruction) -> cycles
    jump: Callable[[Instruction], float]  # extra cycles when the block's last instruction jumps
    mispredicted: float = 0  # extra cycles when it goes its rarer way


def _registers(text: str) -> list[str]:
    return re.findall(r"\b(?:[rasxt]\d+|sl|fp|ip|sp|lr|pc|ra|gp|tp)\b", text)


def _is_multiple(insn: Instruction) -> bool:
    return insn.mnemonic.startswith(("ldm", "stm", "push", "pop", "ldrd", "strd", "vpush", "vpop", "vldm", "vstm"))


def _waits_for_float(before: Instruction, insn: Instruction) -> bool:
    """The M4's float arithmetic has its result a cycle late."""
    if not re.match(r"v(add|sub|n?mul|div|sqrt|n?ml[as]|fn?m[as]|cvt)", before.mnemonic):
        return False
    reads_first = re.match(r"v(str|cmp|n?ml[as]|fn?m[as])", insn.mnemonic)
    return before.operands.split(",")[0] in _registers(insn.operands)[0 if reads_first else 1 :]


def _cortex_m0plus(block: list[Instruction], _: int) -> float:
    return sum(1 + insn.accesses + (insn.mnemonic == "bl") for insn in block)


def _cortex_m4(block: list[Instruction], _: int) -> float:
    cycles = float(sum(_waits_for_float(*pair) for pair in pairwise(block)))
    loaded = None  # the register that the previous single load wrote
    for insn in block:
        address = insn.operands.partition("[")[2]
        pipelined = loaded is not None and loaded not in _registers(address)
        loaded = None
        words = insn.accesses * (2 if re.match(r"(.*\{)?d\d", insn.operands) else 1)
        if _is_multiple(insn) or words > 1:
            cycles += 1 + words
        elif insn.mnemonic.startswith(("ldr", "vldr")):
            cycles += 1 if pipelined else 2
            loaded = insn.operands.split(",")[0]
        elif insn.mnemonic.startswith(("str", "vstr")):
            cycles += 1 if pipelined or len(_registers(address)) == 1 else 2
        elif insn.mnemonic.startswith(("sdiv", "udiv")):
            cycles += 7
        elif insn.mnemonic.startswith(("vdiv", "vsqrt")):
            cycles += 14
        elif re.match(r"v(n?ml|fn?m)[as]", insn.mnemonic):
            cycles += 3
        else:
            cycles += 1
        cycles += 1.5 * insn.misaligned
    return cycles


def _helium_pipe(insn: Instruction) -> str | None:
    if not insn.mnemonic.startswith("v") or not re.search(r"\bq\d", insn.operands):
        return None
    if insn.mnemonic.startswith(("vld", "vst")):
        return "memory"
    return "multiply" if re.match(r"v\w*(mul|mla|mls|addv|addlv|\.f(16|32))", insn.mnemonic) else "alu"


def _cortex_m55(block: list[Instruction], _: int) -> float:
    if block[-1].mnemonic in ("le", "letp"):  # a loop's first instruction waits for its last
        return _helium_time(block * 2) - _helium_time(block)
    return _helium_time(block)


def _helium_time(block: list[Instruction]) -> float:
    """Dual-beat Helium: a vector instruction holds its pipe for two cycles; pipes overlap."""
    now, free = 0.0, dict.fromkeys(("memory", "multiply", "alu"), 0.0)
    for insn in block:
        if pipe := _helium_pipe(insn):
            now = max(now, free[pipe])
            gathers = pipe == "memory" and re.search(r"\[.*\bq\d", insn.operands)
            lanes = 128 // int(re.findall(r"\d+", insn.mnemonic)[-1]) if gathers else 2
            free[pipe] = now + lanes
            now += lanes - 1
        elif insn.mnemonic.startswith(("ldr", "str")) or _is_multiple(insn):
            now = max(now, free["memory"]) + max(1, insn.accesses / 2) + insn.misaligned
        elif insn.mnemonic.startswith(("sdiv", "udiv")):
            now += 7
        elif re.match(r"v(add|sub|n?mul|div|sqrt|n?ml[as]|fn?m[as]).*f64", insn.mnemonic):
            now += 15 if insn.mnemonic.startswith(("vadd", "vsub")) else 24
        elif insn.mnemonic.startswith(("vdiv", "vsqrt")):
            now += 14
        elif insn.mnemonic not in ("le", "letp"):
            now += 1
    return now


def _rv32(block: list[Instruction], vset: int) -> float:
    """A four-stage in-order core (CV32E40P timings) with a vector unit as wide as one register.

    Vector arithmetic is charged for its whole register group, however short `vl` is.
    """
    lmul = 1 << (vset >> 20 & 3) if not vset >> 22 & 1 else 0.5
    cycles, loaded = 0.0, None
    for insn in block:
        name, registers = insn.mnemonic, _registers(insn.operands)
        sources = registers if re.fullmatch(r"s[bhw]|b\w+|v.*", name) else registers[1:]
        cycles += loaded in sources
        loaded = registers[0] if re.fullmatch(r"l[bhw]u?", name) else None
        if re.match(r"v[ls](s?seg|se\d|[uo]x|sse)", name) and not re.match(r"vse\d", name):
            cycles += max(1, insn.accesses)
        elif whole := re.match(r"v(?:l|s|mv)(\d)r", name):
            cycles += int(whole[1])
        elif re.match(r"v[ls]e\d", name):
            cycles += max(1, insn.accesses * int(re.findall(r"\d+", name)[0]) / 128)
        elif name.startswith("v") and not name.startswith(("vset", "vmv.x.s", "vmv.s.x")):
            cycles += max(1, lmul * (2 if re.match(r"vw|vn(clip|sr|cvt)", name) else 1)) + 4 * ("red" in name)
        elif name.startswith("mulh"):
            cycles += 5
        elif name.startswith(("div", "rem", "fdiv", "fsqrt")):
            cycles += 20
        else:
            cycles += 1 + insn.misaligned
    return cycles


def _arm_branches(insn: Instruction) -> bool:
    """QEMU also ends blocks at page edges, and those are no jumps. Nor is a low-overhead loop's end."""
    conditions = "eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le"
    return bool(
        re.fullmatch(rf"(b|bl|bx|blx|cbn?z|tb[bh]|wls|wlstp)({conditions})?(\.\w+)?", insn.mnemonic)
        or re.match(r"pc\b|.*pc}", insn.operands)
    )


def _rv32_jump(last: Instruction) -> float:
    return 2 if last.mnemonic.startswith("b") else last.mnemonic.startswith(("j", "ret"))


TIMINGS = {
    Pipeline.CORTEX_M0PLUS: Timing(_cortex_m0plus, _arm_branches),
    Pipeline.CORTEX_M4: Timing(_cortex_m4, lambda last: 2 * _arm_branches(last)),
    Pipeline.CORTEX_M55: Timing(_cortex_m55, lambda last: 2 * _arm_branches(last)),
    Pipeline.RV32: Timing(_rv32, _rv32_jump),
}


def timing_of(pipeline: Pipeline | Microarchitecture) -> Timing:
    if isinstance(pipeline, Pipeline):
        return TIMINGS[pipeline]

    def block_cycles(block: list[Instruction], _: int) -> float:
        decoded = [decode(insn.mnemonic, insn.operands) for insn in block]
        cycles = pipeline.cycles(decoded, is_loop=decoded[-1].kind is Kind.LOOP_END)
        return cycles + pipeline.misaligned_cycles * sum(insn.misaligned for insn in block)

    return Timing(
        block_cycles, lambda last: pipeline.jump(decode(last.mnemonic, last.operands)), pipeline.mispredicted_cycles
    )
