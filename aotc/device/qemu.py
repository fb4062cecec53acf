"""Starts firmware in QEMU."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from aotc.device.link import POLL_SECONDS, SerialLink
from aotc.device.process import background, excerpt, find_program
from aotc.errors import ToolError
from aotc.targets.boards import Board
from aotc.targets.cores import Architecture

_START_SECONDS = 60
_GIGAHERTZ = 1_000_000_000


def find_qemu(board: Board) -> str | None:
    return find_program(board.target.family.qemu)


def install_hint(board: Board) -> str:
    family = board.target.family
    return f"Install {family.qemu} (on Debian: apt-get install {family.qemu_package})"


def machine_command(board: Board) -> list[str]:
    """The board, with no display, monitor or network."""
    return [board.target.family.qemu, *board.qemu, "-display", "none", "-monitor", "none", "-nic", "none"]


def qemu_command(board: Board, elf: Path, vlen: int | None = None) -> list[str]:
    """Boots `elf`. `vlen` replaces a vector core's register width."""
    if not find_qemu(board):
        raise ToolError(f"{board.target.name} needs QEMU, which is not on the PATH. {install_hint(board)}.")
    machine = [re.sub(r"\bvlen=\d+", f"vlen={vlen}", word) if vlen else word for word in machine_command(board)]
    return [*machine, "-kernel", str(elf)]


def ticks_per_instruction(board: Board) -> float:
    """QEMU's clocks advance by 2**shift nanoseconds for each instruction, and a RISC-V's mcycle reads nanoseconds."""
    return (1 << _icount_shift(board)) * _counter_hz(board) / _GIGAHERTZ


def _counter_hz(board: Board) -> int:
    return board.clock_hz if board.target.architecture is Architecture.ARM and board.clock_hz else _GIGAHERTZ


def _icount_shift(board: Board) -> int:
    """The least at which the counter sees every instruction."""
    return min(10, max(0, math.ceil(math.log2(_GIGAHERTZ / _counter_hz(board)))))


@contextmanager
def qemu_link(board: Board, elf: Path, work: Path, *, pty: bool = False) -> Iterator[SerialLink]:
    """Boots `elf`, and connects to its UART through a pseudo-terminal or a free port on the loopback interface."""
    backend = "pty" if pty else "socket,host=127.0.0.1,port=0,server=on,wait=on,nodelay=on"
    # A multiplexer buffers input, which spares QEMU a change of thread for each byte. No byte is its escape character.
    uart = ["-chardev", f"{backend},id=uart,mux=on", "-echr", "256", "-serial", "chardev:uart"]
    command = [*qemu_command(board, elf.resolve()), "-icount", f"shift={_icount_shift(board)}", *uart]
    with background(command, log := work / "qemu.log") as process:

        def watch() -> None:
            if process.poll() is not None:
                raise ToolError(f"QEMU ended with status {process.returncode}. {_complaints(log)}".strip())

        deadline = time.monotonic() + _START_SECONDS
        while not (found := re.search(r"redirected to (\S+) |tcp:(127\.0\.0\.1:[1-9]\d*),", log.read_text())):
            watch()
            if time.monotonic() > deadline:
                raise ToolError(f"QEMU did not open its serial port within {_START_SECONDS} s. {_complaints(log)}")
            time.sleep(POLL_SECONDS)
        with closing(SerialLink(found[1] or f"socket://{found[2]}", board.baud, watch=watch)) as link:
            link.open()
            yield link


def without_chatter(output: str) -> str:
    return excerpt(re.sub(r".*(warning: nic |info: |redirected to ).*\n", "", output))


def _complaints(log: Path) -> str:
    return without_chatter(log.read_text(errors="replace"))
