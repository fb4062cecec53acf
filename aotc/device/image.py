"""Reads a linked firmware image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from aotc.errors import InputError
from aotc.targets.cores import Architecture

UNKNOWN_CAUSE = 0xFFFF_FFFF
_ARM_EXCEPTIONS = {2: "NMI", 3: "HardFault", 4: "MemManage", 5: "BusFault", 6: "UsageFault", 7: "SecureFault"}
_RISCV_EXCEPTIONS = {
    0: "misaligned instruction",
    1: "instruction access fault",
    2: "illegal instruction",
    3: "breakpoint",
    4: "misaligned load",
    5: "load access fault",
    6: "misaligned store",
    7: "store access fault",
}


@dataclass(frozen=True)
class Symbol:
    address: int
    bytes: int
    is_function: bool


@dataclass(frozen=True)
class Image:
    path: Path
    architecture: Architecture
    entry: int
    flash_bytes: int
    ram_bytes: int  # static data, and code that is copied there
    segments: tuple[tuple[int, bytes], ...]  # what a programmer would write, by address
    symbols: dict[str, Symbol]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file:
                return cls._from_elf(path, ELFFile(file))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except ELFError as error:
            raise InputError(f"{path} is not a whole ELF file ({error}). Give the linker's output.") from None

    @classmethod
    def _from_elf(cls, path: Path, elf: ELFFile) -> Self:
        architecture = {"EM_ARM": Architecture.ARM, "EM_RISCV": Architecture.RISCV}.get(elf["e_machine"])
        sections = [section for section in elf.iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        symbols = {}
        if isinstance(table := elf.get_section_by_name(".symtab"), SymbolTableSection):
            for symbol in table.iter_symbols():
                is_function = symbol["st_info"]["type"] == "STT_FUNC"
                address = symbol["st_value"] & ~is_function  # a Thumb function's address is odd
                symbols[symbol.name] = Symbol(address, symbol["st_size"], is_function)
        copied = [segment for segment in elf.iter_segments("PT_LOAD") if segment["p_vaddr"] != segment["p_paddr"]]
        in_ram = (
            x for x in sections if x["sh_flags"] & SH_FLAGS.SHF_WRITE or any(s.section_in_segment(x) for s in copied)
        )
        return cls(
            path,
            architecture or Architecture.HOST,
            elf["e_entry"],
            flash_bytes=sum(section["sh_size"] for section in sections if section["sh_type"] != "SHT_NOBITS"),
            ram_bytes=sum(section["sh_size"] for section in in_ram),
            segments=tuple((s["p_paddr"], s.data()) for s in elf.iter_segments("PT_LOAD") if s["p_filesz"]),
            symbols=symbols,
        )

    def function_at(self, address: int) -> str | None:
        for name, symbol in self.symbols.items():
            if symbol.is_function and symbol.address <= address < symbol.address + symbol.bytes:
                return name
        return None


def describe_fault(architecture: Architecture, pc: int, cause: int, image: Image | None) -> str:
    names = _ARM_EXCEPTIONS if architecture is Architecture.ARM else _RISCV_EXCEPTIONS
    function = image.function_at(pc) if image else None
    what = "a fault near" if cause == UNKNOWN_CAUSE else f"{names.get(cause, f'exception {cause}')} at"
    return f"{what} PC {pc:#010x}" + (f" in {function}" if function else "")
