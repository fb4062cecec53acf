"""Builds bare-metal images for a board."""

from collections.abc import Sequence
from pathlib import Path

from aotc.device.templates import render, verbatim, write_files
from aotc.device.toolchain import Toolchain
from aotc.targets.boards import Board
from aotc.targets.cores import Architecture

LINKER_SCRIPT = "link.ld"
_STARTUP = {Architecture.ARM: "cortex_m.c", Architecture.RISCV: "riscv.c"}


def startup_files(board: Board) -> dict[str, str]:
    """The start-up code and the linker script, by file name."""
    return {
        "startup.h": verbatim("startup/startup.h"),
        "startup.c": verbatim(f"startup/{_STARTUP[board.target.architecture]}"),
        LINKER_SCRIPT: render("startup/link.ld", board=board),
    }


def link_image(
    board: Board, toolchain: Toolchain, objects: Sequence[Path], sources: Sequence[Path], work: Path, flags: list[str]
) -> Path:
    """Links objects and support code with the board's start-up code. All of it is compiled with `flags`."""
    startup = [path for path in write_files(work, startup_files(board)) if path.suffix == ".c"]
    support = toolchain.compile([*startup, *sources], work, ["-Os", f"-I{work}", *flags])
    link_flags = [f"-T{work / LINKER_SCRIPT}", "-Wl,--gc-sections", "-Wl,--entry=reset_handler"]
    return toolchain.link([*support, *objects], work / "firmware.elf", link_flags)
