"""The cores that aotc compiles for. Every fact about one is in its record here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from aotc.asm import Microarchitecture
from aotc.asm.tuning.cortex import CORTEX_M7, CORTEX_M33, CORTEX_M85
from aotc.errors import unknown


class Architecture(StrEnum):
    ARM = "arm"
    RISCV = "riscv"
    HOST = "host"


class Pipeline(Enum):
    """The meter's own cycle models, of the cores that the tables of instructions are timed for."""

    CORTEX_M0PLUS = auto()
    CORTEX_M4 = auto()
    CORTEX_M55 = auto()
    RV32 = auto()


@dataclass(frozen=True)
class Guard:
    """A property of a build, which the preprocessor can tell."""

    description: str
    condition: str


@dataclass(frozen=True)
class Unit(Guard):
    """A part of a core that is off at reset. The start-up code turns it on in each build that may use it."""

    bits: int  # of CPACR on Arm, and of mstatus on RISC-V


@dataclass(frozen=True)
class Family:
    """What all cores of an architecture share."""

    architecture: Architecture
    gnu_packages: str  # on Debian
    gnu_prefixes: tuple[str, ...] = ("",)
    llvm_triple: str = ""
    qemu: str = ""
    qemu_package: str = ""
    startup: str = ""  # in firmware_templates/startup/
    units: tuple[Unit, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    family: Family
    cflags: str = ""  # for GCC and clang
    zig_flags: str = ""  # Zig turns on no optional unit by itself, so each is spelled out
    objdump_flags: str = ""
    condition: str = "1"  # a preprocessor expression that holds when building for this core
    instruction_sets: tuple[str, ...] = ()  # the packages beside this module whose kernels it can run
    has_fpu: bool = False  # for float32, with these flags
    has_caches: bool = False  # of its own, as an option of the chip's maker; they are off at reset
    portable_slowdown: float = 1.5  # roughly what portable C takes on it, over the estimate that all cores share
    pipeline: Pipeline | Microarchitecture | None = None
    stand_in: str = ""  # a board in QEMU that runs all its instructions, and has room for any model
    unicorn: str | None = None  # the same among unicorn's CPU models
    arduino: tuple[str, ...] = ()  # the Arduino architectures that have boards with this core

    @property
    def architecture(self) -> Architecture:
        return self.family.architecture

    @property
    def tuning(self) -> Microarchitecture | None:
        """What its tiles are ordered and timed for, if not for the core of their tables."""
        return self.pipeline if isinstance(self.pipeline, Microarchitecture) else None


def assumptions(instruction_sets: Iterable[str]) -> tuple[Guard, ...]:
    """What their tiles need beyond the right core. A build that lacks one gets the portable C."""
    return tuple(dict.fromkeys(guard for name in instruction_sets for guard in _ASSUMPTIONS[name]))


_LITTLE_ENDIAN = Guard("little-endian data", "!defined(__BYTE_ORDER__) || __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__")
_FREE_R9 = Guard("r9, which this build keeps as a static base", "!defined(__ARM_RWPI) && !defined(__FDPIC__)")
_UNALIGNED = Guard("unaligned access", "defined(__ARM_FEATURE_UNALIGNED)")
_FULL_ABI = Guard("an ABI with eight argument registers, which ilp32e is not", "!defined(__riscv_abi_rve)")
_VLEN_128 = Guard(
    "vectors of at least 128 bits (zvl128b in -march)", "defined(__riscv_v_min_vlen) && __riscv_v_min_vlen >= 128"
)
_ASSUMPTIONS: Mapping[str, tuple[Guard, ...]] = {
    "armv6m": (_LITTLE_ENDIAN, _FREE_R9),
    "armv7em": (_LITTLE_ENDIAN, _FREE_R9, _UNALIGNED),
    "helium": (_LITTLE_ENDIAN, _FREE_R9, _UNALIGNED),
    "helium_float": (_LITTLE_ENDIAN, _FREE_R9, Guard("Helium's float instructions", "__ARM_FEATURE_MVE & 2")),
    "vfp": (_LITTLE_ENDIAN, _FREE_R9, Guard("a floating-point unit", "defined(__ARM_FP) && (__ARM_FP & 4)")),
    "rv32f": (_LITTLE_ENDIAN, _FULL_ABI, Guard("float registers of 32 bits", "__riscv_flen == 32")),
    "rv32im": (_LITTLE_ENDIAN, _FULL_ABI),
    "zve32x": (_LITTLE_ENDIAN, _FULL_ABI, _VLEN_128),
}

_M_PROFILE = "defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'"
_ARMV7, _ARMV8 = f"{_M_PROFILE} && __ARM_ARCH == 7", f"{_M_PROFILE} && __ARM_ARCH >= 8"
_DSP = "defined(__ARM_FEATURE_DSP)"
_HELIUM = "(defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 1))"
_RV32IM = "defined(__riscv) && __riscv_xlen == 32 && defined(__riscv_mul) && !defined(__riscv_32e)"
_VECTOR = "(defined(__riscv_zve32x) || defined(__riscv_vector))"
_HARD_FLOAT = "-mthumb -mfloat-abi=hard"
_ZIG_SOFT, _ZIG_HARD = "-target thumb-freestanding-eabi", "-target thumb-freestanding-eabihf"
_ZIG_RV32 = "-target riscv32-freestanding-none"

_CORTEX_M = Family(
    Architecture.ARM,
    gnu_packages="gcc-arm-none-eabi libnewlib-arm-none-eabi",
    gnu_prefixes=("arm-none-eabi-",),
    llvm_triple="arm-none-eabi",
    qemu="qemu-system-arm",
    qemu_package="qemu-system-arm",
    startup="cortex_m.c",
    units=(Unit("the floating-point and vector units", f"defined(__ARM_FP) || {_HELIUM}", 0xF << 20),),
)
_RV32 = Family(
    Architecture.RISCV,
    gnu_packages="gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
    gnu_prefixes=("riscv64-unknown-elf-", "riscv32-unknown-elf-", "riscv-none-elf-"),
    llvm_triple="riscv32-unknown-elf",
    qemu="qemu-system-riscv32",
    qemu_package="qemu-system-misc",
    startup="riscv.c",
    units=(
        Unit("the floating-point unit", "defined(__riscv_flen)", 1 << 13),
        Unit("the vector unit", _VECTOR, 1 << 9),
    ),
)

_CORES = (
    Target(
        name="cortex-m0plus",
        family=_CORTEX_M,
        cflags="-mcpu=cortex-m0plus -mthumb",
        zig_flags=f"{_ZIG_SOFT} -mcpu=cortex_m0plus",
        condition=f"{_M_PROFILE} && __ARM_ARCH == 6",
        instruction_sets=("armv6m",),
        portable_slowdown=3.5,
        pipeline=Pipeline.CORTEX_M0PLUS,
        stand_in="microbit-large",
        unicorn="UC_CPU_ARM_CORTEX_M0",
        arduino=("samd", "rp2040", "mbed", "mbed_rp2040", "mbed_nano", "stm32", "nRF5"),
    ),
    Target(
        name="cortex-m23",
        family=_CORTEX_M,
        cflags="-mcpu=cortex-m23 -mthumb",
        zig_flags=f"{_ZIG_SOFT} -mcpu=cortex_m23",
        condition=f"{_ARMV8} && __ARM_ARCH_ISA_THUMB == 1",
        instruction_sets=("armv6m",),
        portable_slowdown=3.5,
        stand_in="mps2-an505",
        unicorn="UC_CPU_ARM_CORTEX_M33",
    ),
    Target(
        name="cortex-m3",
        family=_CORTEX_M,
        cflags="-mcpu=cortex-m3 -mthumb",
        zig_flags=f"{_ZIG_SOFT} -mcpu=cortex_m3",
        condition=f"{_ARMV7} && !{_DSP}",
        instruction_sets=("armv6m",),
        portable_slowdown=3.5,
        pipeline=Pipeline.CORTEX_M4,  # which flatters its long multiplies
        stand_in="mps2-an385",
        unicorn="UC_CPU_ARM_CORTEX_M3",
        arduino=("sam", "stm32"),
    ),
    Target(
        name="cortex-m4",
        has_fpu=True,
        family=_CORTEX_M,
        cflags=f"-mcpu=cortex-m4 {_HARD_FLOAT} -mfpu=fpv4-sp-d16",
        zig_flags=f"{_ZIG_HARD} -mcpu=cortex_m4+vfp4d16sp",
        condition=f"{_ARMV7} && {_DSP}",
        instruction_sets=("armv7em", "vfp"),
        pipeline=Pipeline.CORTEX_M4,
        stand_in="mps2-an386",
        unicorn="UC_CPU_ARM_CORTEX_M4",
        arduino=("samd", "nrf52", "nRF5", "mbed", "mbed_nano", "mbed_nicla", "renesas_uno", "stm32", "apollo3"),
    ),
    Target(
        name="cortex-m4-nofp",
        family=_CORTEX_M,
        cflags="-mcpu=cortex-m4 -mthumb -mfloat-abi=soft",
        zig_flags=f"{_ZIG_SOFT} -mcpu=cortex_m4",
        condition=f"{_ARMV7} && {_DSP}",
        instruction_sets=("armv7em",),
        pipeline=Pipeline.CORTEX_M4,
        stand_in="mps2-an386",
        unicorn="UC_CPU_ARM_CORTEX_M4",
        arduino=("nRF5", "stm32"),
    ),
    Target(
        name="cortex-m7",
        has_caches=True,
        has_fpu=True,
        family=_CORTEX_M,
        cflags=f"-mcpu=cortex-m7 {_HARD_FLOAT} -mfpu=fpv5-sp-d16",
        zig_flags=f"{_ZIG_HARD} -mcpu=cortex_m7+fp_armv8d16sp",
        condition=f"{_ARMV7} && {_DSP}",
        instruction_sets=("armv7em", "vfp"),
        pipeline=CORTEX_M7,
        stand_in="mps2-an500",
        unicorn="UC_CPU_ARM_CORTEX_M7",
        arduino=("mbed", "mbed_portenta", "mbed_giga", "mbed_nicla", "mbed_opta", "stm32"),
    ),
    Target(
        name="cortex-m33",
        has_fpu=True,
        family=_CORTEX_M,
        cflags=f"-mcpu=cortex-m33 {_HARD_FLOAT} -mfpu=fpv5-sp-d16",
        zig_flags=f"{_ZIG_HARD} -mcpu=cortex_m33+dsp+fp_armv8d16sp",
        condition=f"{_ARMV8} && {_DSP} && !{_HELIUM}",
        instruction_sets=("armv7em", "vfp"),
        pipeline=CORTEX_M33,
        stand_in="mps2-an505",
        unicorn="UC_CPU_ARM_CORTEX_M33",
        arduino=("rp2040", "renesas_portenta", "silabs", "stm32"),
    ),
    Target(
        name="cortex-m33-nodsp",
        family=_CORTEX_M,
        cflags="-mcpu=cortex-m33+nodsp -mthumb -mfloat-abi=soft",
        zig_flags=f"{_ZIG_SOFT} -mcpu=cortex_m33-dsp",
        condition=f"{_ARMV8} && __ARM_ARCH_ISA_THUMB == 2 && !{_DSP}",
        instruction_sets=("armv6m",),
        portable_slowdown=3.5,
        pipeline=CORTEX_M33,
        stand_in="mps2-an505",
        unicorn="UC_CPU_ARM_CORTEX_M33",
    ),
    Target(
        name="cortex-m55",
        has_caches=True,
        has_fpu=True,
        family=_CORTEX_M,
        cflags=f"-mcpu=cortex-m55 {_HARD_FLOAT}",
        zig_flags=f"{_ZIG_HARD} -mcpu=cortex_m55+mve_fp",
        objdump_flags="-marmv8.1-m.main",
        condition=_HELIUM,
        instruction_sets=("helium", "helium_float", "armv7em"),
        pipeline=Pipeline.CORTEX_M55,
        stand_in="mps3-an547",
    ),
    Target(
        name="cortex-m85",
        has_caches=True,
        has_fpu=True,
        family=_CORTEX_M,
        cflags=f"-march=armv8.1-m.main+mve.fp {_HARD_FLOAT}",
        zig_flags=f"{_ZIG_HARD} -mcpu=cortex_m85+mve_fp",
        objdump_flags="-marmv8.1-m.main",
        condition=_HELIUM,
        instruction_sets=("helium", "helium_float", "armv7em"),
        pipeline=CORTEX_M85,
        stand_in="mps3-an547",
    ),
    Target(
        name="rv32imc",
        family=_RV32,
        cflags="-march=rv32imc -mabi=ilp32",
        zig_flags=f"{_ZIG_RV32} -mcpu=generic_rv32+m+c",
        condition=_RV32IM,
        instruction_sets=("rv32im",),
        pipeline=Pipeline.RV32,
        stand_in="virt",
        unicorn="UC_CPU_RISCV32_ANY",
        arduino=("esp32", "rp2040"),
    ),
    Target(
        name="rv32imac",
        family=_RV32,
        cflags="-march=rv32imac -mabi=ilp32",
        zig_flags=f"{_ZIG_RV32} -mcpu=generic_rv32+m+a+c",
        condition=f"{_RV32IM} && defined(__riscv_atomic)",
        instruction_sets=("rv32im",),
        pipeline=Pipeline.RV32,
        stand_in="virt",
        unicorn="UC_CPU_RISCV32_ANY",
        arduino=("esp32", "rp2040"),
    ),
    Target(
        name="rv32imafc",
        has_fpu=True,
        family=_RV32,
        cflags="-march=rv32imafc -mabi=ilp32f",
        zig_flags=f"{_ZIG_RV32} -mcpu=generic_rv32+m+a+f+c",
        condition=f"{_RV32IM} && defined(__riscv_atomic) && defined(__riscv_flen)",
        instruction_sets=("rv32im", "rv32f"),
        pipeline=Pipeline.RV32,
        stand_in="virt",
        unicorn="UC_CPU_RISCV32_ANY",
        arduino=("esp32",),
    ),
    Target(
        name="rv32imc-zve32x",
        family=_RV32,
        cflags="-march=rv32imc_zicsr_zve32x_zvl128b -mabi=ilp32",
        zig_flags=f"{_ZIG_RV32} -mcpu=generic_rv32+m+c+zve32x+zvl128b",
        condition=f"{_RV32IM} && {_VECTOR}",
        instruction_sets=("zve32x", "rv32im"),
        pipeline=Pipeline.RV32,
        stand_in="virt-vector",
    ),
    Target(
        name="host", has_fpu=True, family=Family(Architecture.HOST, gnu_packages="gcc libc6-dev"), arduino=("esp8266",)
    ),
)
TARGETS = {target.name: target for target in _CORES}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise unknown("target", name, TARGETS)
    return TARGETS[name]
