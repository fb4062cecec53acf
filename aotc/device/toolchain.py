"""Finds a C compiler for a target, and builds programs with it."""

import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from aotc.device.process import attempt_tool, find_program, run_tool, split_words
from aotc.device.templates import TEMPLATES
from aotc.errors import InputError, ToolError
from aotc.targets.cores import Architecture, Target

STRICT_C = ("-std=c99", "-Wall", "-Wextra", "-Werror")
SECTION_FLAGS = ("-ffunction-sections", "-fdata-sections")
_ZIG = (sys.executable, "-m", "ziglang", "cc")
_CLANGS = ("clang", *(f"clang-{version}" for version in range(24, 14, -1)))


@dataclass(frozen=True)
class Toolchain:
    """A compiler, set up for one target."""

    command: tuple[str, ...]  # the program and the flags that every call needs
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()  # these follow the objects

    @property
    def description(self) -> str:
        if self.command[: len(_ZIG)] == _ZIG:
            return f"Zig {importlib.metadata.version('ziglang')}, from the ziglang package"
        return _version(self.command[0])

    def compile(self, sources: Sequence[Path], directory: Path, flags: Sequence[str] = ()) -> list[Path]:
        """Compiles each source into `directory`."""
        objects = [directory / f"{source.name}.o" for source in sources]
        for source, result in zip(sources, objects, strict=True):
            run_tool([*self.command, *self.compile_flags, *SECTION_FLAGS, *flags, "-c", source, "-o", result])
        return objects

    def link(self, inputs: Sequence[Path], program: Path, flags: Sequence[str] = ()) -> Path:
        run_tool([*self.command, *self.compile_flags, *flags, *inputs, *self.link_flags, "-o", program])
        return program


def find_toolchain(target: Target, cc: str | None = None, cflags: str = "", link: Sequence[str] = ()) -> Toolchain:
    """The compiler `cc`, or else the best one installed. `cflags` come last, so that they win.

    `cc` is a program, or one of the words gcc, clang and zig for that family's compiler for the target.
    The files in `link` go into every program.
    """
    for missing in (file for file in link if not Path(file).is_file()):
        raise InputError(f"{missing}, which was to be linked, is not a file.")
    toolchain = _find_toolchain(target, cc, tuning_flags(cflags))
    return replace(toolchain, link_flags=(*(str(Path(file).resolve()) for file in link), *toolchain.link_flags))


def _find_toolchain(target: Target, cc: str | None, flags: tuple[str, ...]) -> Toolchain:
    if cc == "zig":
        return _zig(target, flags)
    program = _find_compiler(target, cc)
    if program is None:
        if cc is None and importlib.util.find_spec("ziglang"):
            return _zig(target, flags)
        raise _no_compiler(target, cc)
    if target.architecture is Architecture.HOST:
        return Toolchain((program, *flags), link_flags=("-lm",))
    flags = (*core_flags(target, flags), *flags)
    return _clang(target, program, flags) if "clang" in _version(program) else _gcc(target, program, flags)


def tuning_flags(cflags: str) -> tuple[str, ...]:
    return ("-O2", *split_words(cflags))


def core_flags(target: Target, overrides: Sequence[str]) -> list[str]:
    """Less those that are overridden: given two float ABIs, GCC links libraries that are for neither."""
    replaced = {flag.partition("=")[0] for flag in overrides}
    return [flag for flag in target.cflags.split() if flag.partition("=")[0] not in replaced]


def library_flags(flags: Sequence[str], others: Sequence[str] = ()) -> list[str]:
    """For a RISC-V extension that it has no libraries for, GCC would pick 64-bit ones. So it is not told of any.

    `others` are the rest of the command's flags. The libraries of `ilp32` are all for cores with no FPU.
    """
    floats = "(?:fd?)?" if "-mabi=ilp32" in (*flags, *others) else ""
    return [re.sub(rf"^(-march=rv32[^_fdc]+){floats}([^_]*).*", r"\1\2", flag) for flag in flags]


def find_gnu_tool(target: Target, tool: str) -> str | None:
    return find_program(*(prefix + tool for prefix in target.family.gnu_prefixes))


def _find_compiler(target: Target, cc: str | None) -> str | None:
    if cc == "clang":
        return find_program(*_CLANGS)
    if target.architecture is Architecture.HOST:
        return find_program(cc) if cc else find_program("cc", "gcc", *_CLANGS)
    return find_gnu_tool(target, "gcc") if cc in (None, "gcc") else find_program(cc)


def _no_compiler(target: Target, cc: str | None) -> ToolError:
    if cc not in (None, "gcc"):
        return ToolError(f"The compiler {cc!r} is not on the PATH. Give its full path, or leave out --cc.")
    return ToolError(
        f"No C compiler for {target.name} is on the PATH. Install one (on Debian: apt-get install "
        f"{target.family.gnu_packages}), name yours with --cc, or run: pip install 'aotc[sim]'"
    )


@cache
def _version(program: str) -> str:
    return run_tool([program, "--version"]).strip().partition("\n")[0]


def _gcc(target: Target, program: str, flags: tuple[str, ...]) -> Toolchain:
    return Toolchain((program, *_libc_specs(program), *flags), (), _runtime_libraries(program, flags))


def _clang(target: Target, program: str, flags: tuple[str, ...]) -> Toolchain:
    command = (program, f"--target={target.family.llvm_triple}", *flags)
    link_flags = ("-fuse-ld=lld", "-Wno-unused-command-line-argument")
    gcc = find_gnu_tool(target, "gcc")
    if gcc is None or any(flag.startswith(("--sysroot", "--config")) for flag in flags):
        return Toolchain(command, (), (*link_flags, "-nostartfiles", "-lm"))
    # A distribution's clang comes without a C library for bare metal, so it borrows GCC's.
    return Toolchain(command, _libc_includes(gcc), (*link_flags, *_runtime_libraries(gcc, flags)))


def _zig(target: Target, flags: tuple[str, ...]) -> Toolchain:
    if not importlib.util.find_spec("ziglang"):
        raise ToolError("The ziglang package is not installed. Run: pip install 'aotc[sim]'")
    zig = (*_ZIG, "-fno-sanitize=undefined")
    if target.architecture is Architecture.HOST:
        return Toolchain((*zig, *flags), link_flags=("-lm",))
    return Toolchain((*zig, *target.zig_flags.split(), *flags), ("-isystem", str(TEMPLATES / "freestanding")))


@cache
def _libc_specs(gcc: str) -> tuple[str, ...]:
    """Selects picolibc where it is the only C library that this GCC has."""
    has_default_libc = Path(run_tool([gcc, "-print-file-name=libc.a"]).strip()).is_absolute()
    has_picolibc = Path(run_tool([gcc, "-print-file-name=picolibc.specs"]).strip()).is_absolute()
    return ("--specs=picolibc.specs",) if has_picolibc and not has_default_libc else ()


@cache
def _libc_includes(gcc: str) -> tuple[str, ...]:
    searched = re.findall(r"^ (\S.*)$", run_tool([gcc, *_libc_specs(gcc), "-E", "-Wp,-v", "-xc", "-"]), re.MULTILINE)
    return tuple(flag for path in searched if Path(path, "string.h").exists() for flag in ("-isystem", path))


def _runtime_libraries(gcc: str, flags: Sequence[str]) -> tuple[str, ...]:
    """Link flags for the builds of GCC's libraries that suit these flags."""
    machine = [flag for flag in flags if re.match(r"-m(cpu|arch|thumb|float-abi|fpu|abi)\b", flag)]
    search = _library_directories(gcc, tuple(library_flags(machine)))
    names = ("c", "gcc") if _libc_specs(gcc) else ("m", "c", "gcc")  # picolibc's libm is a stub that lld refuses
    found = {name: [path for base in search if (path := base / f"lib{name}.a").exists()] for name in names}
    return ("-nostdlib", *(str(paths[0]) if paths else f"-l{name}" for name, paths in found.items()))


@cache
def _library_directories(gcc: str, machine: tuple[str, ...]) -> tuple[Path, ...]:
    dry_run = attempt_tool([gcc, *_libc_specs(gcc), *machine, "-###", "program.o"]).stdout
    return tuple(Path(quoted or bare) for quoted, bare in re.findall(r' "-L([^"]+)"| -L(\S+)', dry_run))
