"""How a device is reached, and the rig files that list a lab's devices."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from aotc.errors import InputError
from aotc.records import read_versioned, to_record

_FORMAT_VERSION = 1
PTY = "pty"


@dataclass(frozen=True)
class Rig:
    """One device. Without a `port` it is emulated. docs/hil.md describes each field."""

    board: str | None = None
    port: str | None = None  # a serial device, a pyserial URL, or "pty" for QEMU on a pseudo-terminal
    baud: int | None = None
    dtr: bool = True
    rts: bool = True
    flash: bool = False
    elf: str | None = None  # firmware that the user built
    flash_command: tuple[str, ...] = ()
    reset_command: tuple[str, ...] = ()
    timeout: float = 15  # seconds without progress

    def __post_init__(self) -> None:
        if not 0 < self.timeout < 1e6 or (self.baud is not None and self.baud <= 0):
            raise InputError("The timeout and the baud rate must be positive.")
        if self.flash and self.is_emulated:
            raise InputError("Flashing needs the board's serial port. Give it with --port.")

    @property
    def is_emulated(self) -> bool:
        return self.port in (None, PTY)


@dataclass(frozen=True)
class _RigFile:
    devices: dict[str, Rig]


def read_rig_file(path: Path) -> dict[str, Rig]:
    """The devices by name. The paths of boards and images are relative to the file."""

    def anchored(rig: Rig) -> Rig:
        board = str(path.parent / rig.board) if rig.board and re.search(r"(?i)\.toml$", rig.board) else rig.board
        return replace(rig, board=board, elf=rig.elf and str(path.parent / rig.elf))

    devices = to_record(_RigFile, read_versioned(path, _FORMAT_VERSION), path).devices
    if not devices or not all(rig.board for rig in devices.values()):
        raise InputError(f"{path} needs at least one [devices.NAME] table, and a `board` in each.")
    return {name: anchored(rig) for name, rig in devices.items()}
