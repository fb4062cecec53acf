"""What the checks of the tables must be told of each instruction set. They name no row."""

from dataclasses import dataclass, replace

from aotc.asm import InstructionSet, Register
from aotc.asm.armv6m import ARMV6M
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.helium import HELIUM, HELIUM_FLOAT
from aotc.asm.rv32f import RV32F
from aotc.asm.rv32im import RV32IM
from aotc.asm.vfp import VFP
from aotc.asm.zve32x import ZVE32X, VectorType
from aotc.targets.cores import Architecture, find_target

VECTOR_TYPES = [VectorType(4, bits) for bits in (8, 16, 32)]  # at which each group is one register


def registers(names):
    return tuple(map(Register, names.split()))


@dataclass(frozen=True, eq=False)
class Machine:
    isa: InstructionSet
    core: str
    plain: tuple[Register, ...]  # one for each place in an instruction: low, and even before odd
    others: tuple[Register, ...]  # those at the edges of what short encodings reach
    numbers: tuple[int, ...]  # the same among immediates
    words: tuple[str | int, ...] = ()  # operands that an assembler takes literally
    vectors: tuple[Register, ...] = ()
    lists: tuple[tuple[Register, ...], ...] = ()
    prefixes: tuple[str, ...] = ()  # that make the next instruction conditional
    floats: tuple[Register, ...] = ()  # as `plain`
    other_floats: tuple[Register, ...] = ()  # as `others`
    extends: "Machine | None" = None  # which has the rest of its rows checked

    @property
    def rows(self):
        inherited = set(self.extends.isa.table if self.extends else ())
        return [each for each in self.isa.table if each not in inherited]

    @property
    def target(self):
        return find_target(self.core)

    @property
    def is_arm(self):
        return self.target.architecture is Architecture.ARM

    def tool(self, name):
        return self.target.family.gnu_prefixes[0] + name

    def __str__(self):
        return self.isa.name


_ARMV6M = Machine(
    ARMV6M,
    "cortex-m0plus",
    plain=registers("r2 r3 r4 r5 r6"),
    others=registers("r0 r7 r8 r12 lr"),
    numbers=(0, 1, 7, 8, 16, 31, 32, 255, 256, 508, 512, 1020, 1024, 4095, 65535, -1, -8, -256),
    lists=tuple(map(registers, ("r4 r5 r6", "r0 r1", "r4 r8", "r4 lr"))),
)
_ARMV7EM = replace(
    _ARMV6M, isa=ARMV7EM, core="cortex-m4", words=("lsl #1", "asr #16", "ror #8", "eq"), prefixes=("it",)
)
_HELIUM = replace(
    _ARMV7EM,
    isa=HELIUM,
    core="cortex-m55",
    words=(*_ARMV7EM.words, "p0", 90),
    vectors=registers("q1 q2 q3 q4 q5"),
    lists=(*_ARMV6M.lists, registers("d8 d9 d10 d11")),
    prefixes=("it", "vpst"),
)
_RV32IM = Machine(
    RV32IM,
    "rv32imc",
    plain=registers("a1 a2 a3 a4 a5"),
    others=registers("s0 a0 a6 t2 s2 ra"),
    numbers=(0, 1, 4, 16, 31, 32, 496, 512, 1020, 1024, 2047, 2**20 - 33, 2**20 - 31, -1, -32, -33, -512, -528, -2048),
)
_ZVE32X = replace(
    _RV32IM,
    isa=ZVE32X,
    core="rv32imc-zve32x",
    words=(str(VECTOR_TYPES[1]), "vxrm"),
    vectors=registers("v8 v16 v24 v4 v12"),
)
_VFP = replace(
    _ARMV7EM,
    isa=VFP,
    extends=_ARMV7EM,
    floats=registers("s1 s2 s3 s4"),
    other_floats=registers("s0 s15 s16 s31"),
    lists=(registers("s16"), registers("s16 s17 s18")),
)
_HELIUM_FLOAT = replace(_HELIUM, isa=HELIUM_FLOAT, extends=_HELIUM)
_RV32F = replace(
    _RV32IM,
    isa=RV32F,
    core="rv32imafc",
    extends=_RV32IM,
    floats=registers("fa1 fa2 fa3 fa4"),
    other_floats=registers("fs0 fs1 fa0 fa5 fa6 ft0 ft7 fs2"),
)
MACHINES = {str(each): each for each in (_ARMV6M, _ARMV7EM, _VFP, _HELIUM, _HELIUM_FLOAT, _RV32IM, _RV32F, _ZVE32X)}
