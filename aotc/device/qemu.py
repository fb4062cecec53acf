"""Starts firmware in QEMU."""

import re
from pathlib import Path

from aotc.device.process import find_program
from aotc.errors import ToolError
from aotc.targets.boards import Board
from aotc.targets.cores import Architecture

_PROGRAMS = {Architecture.ARM: "qemu-system-arm", Architecture.RISCV: "qemu-system-riscv32"}
_PACKAGES = {Architecture.ARM: "qemu-system-arm", Architecture.RISCV: "qemu-system-misc"}


def find_qemu(board: Board) -> str | None:
    return find_program(_PROGRAMS[board.target.architecture])


def install_hint(board: Board) -> str:
    architecture = board.target.architecture
    return f"Install {_PROGRAMS[architecture]} (on Debian: apt-get install {_PACKAGES[architecture]})"


def qemu_command(board: Board, elf: Path, vlen: int | None = None) -> list[str]:
    """Boots `elf` with no display, monitor or network. `vlen` replaces a vector core's register width."""
    program = find_qemu(board)
    if program is None:
        raise ToolError(f"{board.target.name} needs QEMU, which is not on the PATH. {install_hint(board)}.")
    machine = [re.sub(r"\bvlen=\d+", f"vlen={vlen}", word) if vlen else word for word in board.qemu]
    return [program, *machine, "-display", "none", "-monitor", "none", "-nic", "none", "-kernel", str(elf)]
