"""Programs and resets real boards, with the tools that their files name."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from aotc.device.image import Image
from aotc.device.model import Firmware
from aotc.device.process import find_program, run_aloud
from aotc.device.project import project_files
from aotc.device.sdks import sdks_of
from aotc.device.templates import fill, write_files
from aotc.errors import InputError, ToolError
from aotc.targets.boards import Board

_FLASH_SECONDS, _RESET_SECONDS = 600, 60
_FIRST_BUILD_SECONDS = 3600  # an SDK may download a toolchain
_ERASED = b"\xff"


def _require_flash_command(board: Board) -> None:
    if not board.flash_command:
        raise InputError(
            f"aotc does not know how to flash {board.name}. Set flash_command in a board or rig file, "
            "or flash the firmware yourself and leave out --flash."
        )


def flash_image(board: Board, image: Image, port: str, work: Path) -> None:
    _require_flash_command(board)
    values = {"elf": str(image.path.resolve()), "bin": str(work / "firmware.bin"), "port": port}
    if any("{bin}" in word for word in board.flash_command):
        Path(values["bin"]).write_bytes(_flash_contents(board, image))
    run_aloud(_impatient([fill(word, **values) for word in board.flash_command]), _FLASH_SECONDS)


def reset_board(command: Sequence[str], port: str) -> None:
    run_aloud(_impatient([fill(word, port=port) for word in command]), _RESET_SECONDS)


def _impatient(command: list[str]) -> list[str]:
    """pyOCD, however it is started, waits for ever for a probe unless it is told not to."""
    for index, (program, action) in enumerate(pairwise(command)):
        if Path(program).stem.lower() == "pyocd" and action in ("flash", "load", "erase", "reset"):
            return [*command[: index + 2], "--no-wait", *command[index + 2 :]]
    return command


def upload_with_sdk(firmware: Firmware, board: Board, port: str, work: Path) -> None:
    sdk = sdks_of(board)[0]
    if not sdk.has_flasher:
        _require_flash_command(board)
    if not (program := find_program(*sdk.programs)):
        raise ToolError(
            f"{board.name} is built and flashed with {sdk.name}, but {sdk.programs[0]} is not on the PATH. "
            f"{sdk.installation}"
        )
    project = project_files(sdk.format, board, [firmware.model], firmware.files, firmware.cflags)
    write_files(work, project.generated | project.editable)
    for arguments in sdk.uploads:
        run_aloud([program, *(fill(word, project=str(work), port=port) for word in arguments)], _FIRST_BUILD_SECONDS)


def _flash_contents(board: Board, image: Image) -> bytes:
    contents = bytearray()
    for address, data in image.segments:
        offset = address - board.flash.origin
        if not 0 <= offset <= board.flash.bytes - len(data):
            raise InputError(f"{image.path} has data at {address:#x}, outside {board.name}'s flash. Flash {{elf}}.")
        contents += _ERASED * (offset + len(data) - len(contents))
        contents[offset : offset + len(data)] = data
    return bytes(contents)
