"""Runs agent firmware in the unicorn package's emulator, for machines without QEMU."""

import importlib.util
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from queue import SimpleQueue

from aotc.device.image import UNKNOWN_CAUSE, Image
from aotc.device.link import POLL_SECONDS, QueueLink
from aotc.errors import ToolError
from aotc.targets.boards import Board
from aotc.targets.cores import Architecture

_MAILBOX = 0x4000_0000
_SYSTEM_CONTROL = 0xE000_E000  # plain memory here: the start-up code only writes to it
_PAGE = 0x1000
_NO_BYTE = 0xFFFF_FFFF


def is_installed() -> bool:
    return importlib.util.find_spec("unicorn") is not None


def with_mailbox(board: Board) -> Board:
    """The same core and memory, with the only peripheral that is emulated here."""
    return replace(board, port=("mailbox.c",), defines={"MAILBOX": _MAILBOX}, counter="")


@contextmanager
def unicorn_link(board: Board, image: Image) -> Iterator[QueueLink]:
    emulator = _Emulator(board, image)
    thread = threading.Thread(target=emulator.run, daemon=True)
    thread.start()
    try:
        yield emulator.link
    finally:
        while thread.is_alive():
            emulator.stop()
            thread.join(POLL_SECONDS)


def _page_runs(regions: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Whole pages that cover these addresses and sizes, and do not overlap."""
    end = 0
    for address, size in sorted(regions):
        start, stop = max(end, address - address % _PAGE), address + size + -(address + size) % _PAGE
        if stop > start:
            yield start, stop - start
            end = stop


class _Emulator:
    def __init__(self, board: Board, image: Image) -> None:
        self._unicorn = unicorn = importlib.import_module("unicorn")  # an optional dependency
        arm_const, riscv_const = unicorn.arm_const, unicorn.riscv_const
        self._image, self._unread, self._unsent = image, bytearray(), bytearray()
        self._requests = SimpleQueue[bytes]()
        self.link = QueueLink("the unicorn emulator", self._requests.put)
        model = board.target.unicorn
        assert model
        if board.target.architecture is Architecture.ARM:
            # UC_MODE_MCLASS would let a Cortex-M0 run instructions and unaligned loads that it does not have.
            self._core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
            self._core.ctl_set_cpu_model(getattr(arm_const, model))
            self._core.reg_write(arm_const.UC_ARM_REG_SP, board.ram.origin + board.ram.bytes)
            self._core.mem_map(_SYSTEM_CONTROL, _PAGE)
            self._pc, *self._arguments = arm_const.UC_ARM_REG_PC, arm_const.UC_ARM_REG_R0, arm_const.UC_ARM_REG_R1
        else:
            self._core = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            self._core.ctl_set_cpu_model(getattr(riscv_const, model))
            self._pc = riscv_const.UC_RISCV_REG_PC
            self._arguments = [riscv_const.UC_RISCV_REG_A0, riscv_const.UC_RISCV_REG_A1]
        regions = [(each.origin, each.bytes) for each in board.all_memories.values() if each.mapped]
        regions += [(address, len(data)) for address, data in image.segments]  # a slot may be anywhere
        for first, count in _page_runs(regions):
            self._core.mem_map(first, count)
        for address, data in image.segments:
            self._core.mem_write(address, data)
        self._core.mmio_map(_MAILBOX, _PAGE, self._read_mailbox, None, self._write_mailbox, None)

    def run(self) -> None:
        """Unicorn stops at a fault, so the firmware's handler is called from here, and reports the step."""
        handler = self._image.symbols["fault_handler"].address | self._image.entry & 1  # odd for Thumb
        for start in (self._image.entry, handler):
            with suppress(self._unicorn.UcError):
                self._core.emu_start(start, _MAILBOX)
                return
            for register, value in zip(self._arguments, (self._core.reg_read(self._pc), UNKNOWN_CAUSE), strict=True):
                self._core.reg_write(register, value)
        self.link.arrivals.put(ToolError("The firmware faulted, and so did its fault handler."))

    def stop(self) -> None:
        self._core.emu_stop()
        self._requests.put(b"")

    def _read_mailbox(self, *_: object) -> int:
        """Waits for input, since this firmware has nothing else to do when it asks for some."""
        self._unread = self._unread or bytearray(self._requests.get())
        return self._unread.pop(0) if self._unread else _NO_BYTE

    def _write_mailbox(self, _core: object, _offset: int, _size: int, byte: int, _data: object) -> None:
        self._unsent.append(byte)
        if not byte:
            self.link.arrivals.put(bytes(self._unsent))
            self._unsent.clear()
