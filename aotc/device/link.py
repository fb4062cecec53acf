"""Byte streams to a device."""

import errno
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Protocol

import serial
from serial.tools.list_ports import comports

from aotc.device.protocol import DELIMITER, MAX_FRAME_BYTES
from aotc.errors import InputError, ToolError

POLL_SECONDS = 0.02
_WRITE_SECONDS = 5
_BITS_PER_BYTE = 10


class Link(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def seconds_per_byte(self) -> float: ...

    def write(self, data: bytes) -> None:
        """Sends bytes, or loses them."""

    def read(self) -> bytes:
        """What has arrived, after waiting up to POLL_SECONDS for it."""

    def trouble(self) -> str | None:
        """What is known to be wrong with the link just now."""


class QueueLink:
    """A link to something in this process, or behind a thread. A ToolError in `arrivals` is raised by `read`."""

    seconds_per_byte = 0.0

    def __init__(self, name: str, write: Callable[[bytes], None]) -> None:
        self.name, self._write = name, write
        self.arrivals = SimpleQueue[bytes | ToolError]()

    def write(self, data: bytes) -> None:
        self._write(data)

    def read(self) -> bytes:
        try:
            arrival = self.arrivals.get(timeout=POLL_SECONDS)
        except Empty:
            return b""
        if isinstance(arrival, ToolError):
            raise arrival
        return arrival

    def trouble(self) -> str | None:
        return None


class SerialLink:
    """Any pyserial port or URL. A port that vanishes, as USB ones do on a reset, is opened again when it returns."""

    def __init__(
        self, url: str, baud: int, *, dtr: bool = True, rts: bool = True, watch: Callable[[], None] = lambda: None
    ) -> None:
        """`watch` is called when nothing arrives, and may raise an error that says why."""
        self.name, self.seconds_per_byte, self._watch = url, _BITS_PER_BYTE / baud, watch
        self._failure: OSError | None = None
        try:
            self._port = serial.serial_for_url(
                url, baud, do_not_open=True, exclusive=True, timeout=POLL_SECONDS, write_timeout=_WRITE_SECONDS
            )
        except (ValueError, OSError) as error:
            raise InputError(f"Cannot use the port {url!r}: {error}. Give a device, or a pyserial URL.") from None
        self._port.dtr, self._port.rts = dtr, rts

    def open(self, seconds: float = 0) -> None:
        """Opens the port, waiting up to `seconds` for it to appear."""
        deadline = time.monotonic() + seconds
        while not self._try_to_open():
            if time.monotonic() >= deadline:
                raise ToolError(self.trouble())
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        with suppress(OSError):
            self._port.close()

    def write(self, data: bytes) -> None:
        if self._try_to_open():
            try:
                self._port.write(data)
            except OSError as error:
                self._lose(error)

    def read(self) -> bytes:
        data = b""
        if self._try_to_open():
            try:
                data = self._port.read_until(DELIMITER, MAX_FRAME_BYTES)
            except OSError as error:
                self._lose(error)
        if not data:
            self._watch()
        if not self._port.is_open:
            time.sleep(POLL_SECONDS)
        return data

    def trouble(self) -> str | None:
        return None if self._port.is_open or not self._failure else _explain(self.name, self._failure)

    def _lose(self, error: OSError) -> None:
        self._failure = error
        self.close()

    def _try_to_open(self) -> bool:
        if not self._port.is_open:
            try:
                self._port.open()
            except OSError as error:
                self._failure = error
            except (ValueError, OverflowError) as error:
                raise InputError(f"Cannot use the port {self.name!r}: {error}.") from None
        return bool(self._port.is_open)


def _explain(port: str, error: OSError) -> str:
    if "://" in port:
        return f"Cannot reach {port} ({error}). Check the address, and that the server or emulator is running."
    if error.errno in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):  # the last is how Windows says it
        return f"{port} is busy. Close the serial monitor, IDE or other test that has it open."
    if error.errno in (errno.EACCES, errno.EPERM):
        return f"No permission to open {port}. On Linux, add yourself to the group that owns it (often dialout)."
    present = ", ".join(sorted(found.device for found in comports())) or "none"
    missing = error.errno == errno.ENOENT or "FileNotFoundError" in str(error)
    problem = "does not exist" if missing else f"does not work as a serial port ({error})"
    return f"{port} {problem}. Check the cable and the board's power. Serial ports present: {present}."
