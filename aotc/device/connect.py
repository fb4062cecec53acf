"""From a compiled model's sources to an agent that answers: builds, flashes or emulates, and says what it used."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from aotc.device import unicorn
from aotc.device.agent import Agent
from aotc.device.channel import Channel
from aotc.device.firmware import Contents, build_agent_firmware, does_not_fit
from aotc.device.flashing import flash_image, reset_board, upload_with_sdk
from aotc.device.image import Image
from aotc.device.link import Link, SerialLink
from aotc.device.model import Firmware
from aotc.device.native import native_link
from aotc.device.process import scratch_directory
from aotc.device.qemu import find_qemu, install_hint, qemu_link, ticks_per_instruction
from aotc.device.rig import PTY, Rig
from aotc.device.templates import write_files
from aotc.device.toolchain import find_toolchain
from aotc.errors import InputError, ToolError
from aotc.targets.boards import Board, stand_in_for
from aotc.targets.cores import Architecture


@dataclass(frozen=True)
class Setup:
    """What a device turned out to be."""

    place: str
    compiler: str | None = None  # unknown for firmware that was not built here
    image: Image | None = None
    counter: str = ""  # the unit of what it counts, if it counts anything
    ticks_per_unit: float = 1
    notes: tuple[str, ...] = ()


@contextmanager
def connect(firmware: Firmware, board: Board, rig: Rig) -> Iterator[tuple[Agent, Setup]]:
    board = replace(
        board,
        baud=rig.baud or board.baud,
        flash_command=rig.flash_command or board.flash_command,
    )
    if firmware.slot and (rig.elf or not (rig.is_emulated or (rig.flash and board.is_bare_metal))):
        raise InputError(
            "--image runs in firmware that aotc builds and starts itself. Leave out --elf, and use an emulator, "
            "or --flash on a board that is not built with a vendor's SDK."
        )
    with ExitStack() as stack:
        work = stack.enter_context(scratch_directory())
        link, setup = (_emulate if rig.is_emulated else _attach)(firmware, board, rig, work, stack)
        yield Agent(Channel(link, rig.timeout), firmware.model, firmware.build_id), setup


def build(firmware: Firmware, board: Board, work: Path, is_emulated: bool = False) -> tuple[Path, str]:
    """The image that serves the agent on this board, and the compiler that built it."""
    toolchain = find_toolchain(board.target, firmware.cc, firmware.cflags, firmware.link)
    write_files(work / "model", firmware.files)
    contents = Contents([firmware.model], firmware.slot, is_emulated)
    program = build_agent_firmware(work / "model", contents, board, toolchain, work)
    return program, toolchain.description


def _image(firmware: Firmware, board: Board, rig: Rig, work: Path) -> tuple[Image, str | None]:
    path, compiler = (Path(rig.elf), None) if rig.elf else build(firmware, board, work, rig.is_emulated)
    image = Image.read(path)
    if image.architecture is not board.target.architecture:
        raise InputError(f"{path} was not built for {board.target.name}. Check --board or --target.")
    return image, compiler


def _emulate(firmware: Firmware, board: Board, rig: Rig, work: Path, stack: ExitStack) -> tuple[Link, Setup]:
    asked_for, target, notes = board, board.target, tuple[str, ...]()
    if target.architecture is Architecture.HOST:
        if rig.elf:
            raise InputError("--elf needs the board that the image is for. Give it with --board.")
        program, built_by = build(firmware, board, work)
        return stack.enter_context(native_link(program)), Setup("this computer", built_by)
    if not board.qemu:
        if rig.elf:
            raise InputError(f"QEMU has no {board.name}, so {rig.elf} needs the real board. Give its --port.")
        notes = (f"QEMU has no {board.name}, so only its core was emulated. Give --port to use the board itself.",)
        board = stand_in_for(board, firmware.model.memories_on(board))
    if firmware.slot and not board.flash.holds(firmware.slot):
        lack = f"QEMU's {board.name} has no flash at {firmware.slot.origin:#x}"
        if not (target.unicorn and unicorn.is_installed()):
            cure = "Run: pip install 'aotc[sim]', or give" if target.unicorn else "Give"
            raise ToolError(f"{lack}. {cure} a --board that has, or the real one with --port and --flash.")
        return _in_unicorn(firmware, asked_for, rig, work, stack, (f"{lack}, and unicorn counts no instructions.",))
    if find_qemu(board):
        image, compiler = _image(firmware, board, rig, work)
        if not rig.elf and (flash_bytes := image.flash_bytes - firmware.external_bytes) > asked_for.flash.bytes:
            raise does_not_fit(asked_for, "flash", flash_bytes, asked_for.flash.bytes)
        link = stack.enter_context(qemu_link(board, image.path, work, pty=rig.port == PTY))
        place = f"{target.name} in QEMU ({board.name})"
        return link, Setup(place, compiler, image, "instructions", ticks_per_instruction(board), notes)
    if rig.elf or rig.port or not target.unicorn:
        raise ToolError(f"Running this on {target.name} needs QEMU. {install_hint(board)}.")
    if not unicorn.is_installed():
        raise ToolError(f"No emulator is installed. {install_hint(board)}, or run: pip install 'aotc[sim]'")
    note = f"The vector cores, instruction counts and real UARTs need QEMU. {install_hint(board)}."
    return _in_unicorn(firmware, asked_for, rig, work, stack, (*notes, note))


def _in_unicorn(
    firmware: Firmware, asked_for: Board, rig: Rig, work: Path, stack: ExitStack, notes: tuple[str, ...]
) -> tuple[Link, Setup]:
    board = unicorn.with_mailbox(stand_in_for(asked_for, firmware.model.memories_on(asked_for)))
    image, compiler = _image(firmware, board, rig, work)
    setup = Setup(f"{board.target.name} in the unicorn emulator", compiler, image, notes=notes)
    return stack.enter_context(unicorn.unicorn_link(board, image)), setup


def _attach(firmware: Firmware, board: Board, rig: Rig, work: Path, stack: ExitStack) -> tuple[Link, Setup]:
    assert rig.port
    link = stack.enter_context(closing(SerialLink(rig.port, board.baud, dtr=rig.dtr, rts=rig.rts)))
    image, compiler = None, None
    if rig.flash and board.has_sdk and not rig.elf:
        upload_with_sdk(firmware, board, rig.port, work)
    elif rig.flash or rig.elf:
        image, compiler = _image(firmware, board, rig, work)
        if rig.flash:
            flash_image(board, image, rig.port, work)
    if rig.reset_command:
        reset_board(rig.reset_command, rig.port)
    link.open(rig.timeout if rig.flash or rig.reset_command else 0)  # a USB port takes a moment to come back
    # An emulator's clock has nothing to do with a core's cycles.
    counter = "counter ticks" if board.qemu and "://" in rig.port else board.counter
    return link, Setup(f"{board.target.name} on {rig.port}", compiler, image, counter)
