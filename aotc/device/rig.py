"""How a device is reached."""

from dataclasses import dataclass

from aotc.errors import InputError

PTY = "pty"
DEFAULT_TIMEOUT = 15


@dataclass(frozen=True)
class Rig:
    """One device. Without a `port` it is emulated."""

    port: str | None = None  # a serial device, a pyserial URL, or "pty" for QEMU on a pseudo-terminal
    baud: int | None = None
    dtr: bool = True
    rts: bool = True
    flash: bool = False
    elf: str | None = None  # firmware that the user built
    flash_command: tuple[str, ...] = ()
    reset_command: tuple[str, ...] = ()
    timeout: float = DEFAULT_TIMEOUT  # seconds without progress

    def __post_init__(self) -> None:
        if not 0 < self.timeout < 1e6 or (self.baud is not None and self.baud <= 0):
            raise InputError("The timeout and the baud rate must be positive.")
        if self.flash and self.is_emulated:
            raise InputError("Flashing needs the board's serial port. Give it with --port.")

    @property
    def is_emulated(self) -> bool:
        return self.port in (None, PTY)
