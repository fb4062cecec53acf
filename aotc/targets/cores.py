"""The cores that aotc compiles for."""

from dataclasses import dataclass
from enum import StrEnum

from aotc.errors import unknown


class Architecture(StrEnum):
    ARM = "arm"
    RISCV = "riscv"
    HOST = "host"


@dataclass(frozen=True)
class Target:
    name: str
    architecture: Architecture
    cflags: str  # for GCC and clang
    condition: str  # a preprocessor expression that holds when building for this core
    instruction_sets: tuple[str, ...] = ()  # the packages beside this module whose kernels it can run


_ARM, _RISCV = Architecture.ARM, Architecture.RISCV
_M_PROFILE = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'"
_DSP = "defined(__ARM_FEATURE_DSP)"
_HELIUM = "(defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 1))"
_ARMV7 = f"{_M_PROFILE} && __ARM_ARCH == 7"
_RV32IM = "defined(__riscv) && __riscv_xlen == 32 && defined(__riscv_mul) && !defined(__riscv_32e)"
_HARD_FLOAT = "-mthumb -mfloat-abi=hard"

TARGETS = {
    target.name: target
    for target in (
        Target("cortex-m0plus", _ARM, "-mcpu=cortex-m0plus -mthumb", f"{_M_PROFILE} && __ARM_ARCH == 6", ("armv6m",)),
        Target("cortex-m3", _ARM, "-mcpu=cortex-m3 -mthumb", f"{_ARMV7} && !{_DSP}", ("armv6m",)),
        Target(
            "cortex-m4", _ARM, f"-mcpu=cortex-m4 {_HARD_FLOAT} -mfpu=fpv4-sp-d16", f"{_ARMV7} && {_DSP}", ("armv7em",)
        ),
        Target(
            "cortex-m7", _ARM, f"-mcpu=cortex-m7 {_HARD_FLOAT} -mfpu=fpv5-sp-d16", f"{_ARMV7} && {_DSP}", ("armv7em",)
        ),
        Target(
            "cortex-m33",
            _ARM,
            f"-mcpu=cortex-m33 {_HARD_FLOAT} -mfpu=fpv5-sp-d16",
            f"{_M_PROFILE} && __ARM_ARCH >= 8 && {_DSP} && !{_HELIUM}",
            ("armv7em",),
        ),
        Target("cortex-m55", _ARM, f"-mcpu=cortex-m55 {_HARD_FLOAT}", _HELIUM, ("helium", "armv7em")),
        Target("cortex-m85", _ARM, f"-march=armv8.1-m.main+mve.fp {_HARD_FLOAT}", _HELIUM, ("helium", "armv7em")),
        Target("rv32imc", _RISCV, "-march=rv32imc -mabi=ilp32", _RV32IM, ("rv32im",)),
        Target("rv32imac", _RISCV, "-march=rv32imac -mabi=ilp32", f"{_RV32IM} && defined(__riscv_atomic)", ("rv32im",)),
        Target(
            "rv32imc-zve32x",
            _RISCV,
            "-march=rv32imc_zicsr_zve32x_zvl128b -mabi=ilp32",
            f"{_RV32IM} && (defined(__riscv_zve32x) || defined(__riscv_vector))",
            ("zve32x", "rv32im"),
        ),
        Target("host", Architecture.HOST, "", "1"),
    )
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise unknown("target", name, TARGETS)
    return TARGETS[name]
