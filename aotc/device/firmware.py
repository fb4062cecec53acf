"""The sources that surround a model in firmware, and building them into an image."""

import re
from collections.abc import Sequence
from pathlib import Path

from aotc.device.model import Interface
from aotc.device.templates import TEMPLATES, render, verbatim, write_files
from aotc.device.toolchain import Toolchain
from aotc.errors import BudgetError, InputError, ToolError
from aotc.targets.boards import Board
from aotc.targets.memories import Region

LINKER_SCRIPT = "link.ld"


def startup_files(board: Board, slot: Region | None = None) -> dict[str, str]:
    """The start-up code and the linker script, by file name."""
    family = board.target.family
    return {
        "aotc_startup.h": verbatim("startup/aotc_startup.h"),
        "aotc_startup.c": render(f"startup/{family.startup}", units=family.units, core=board.target),
        LINKER_SCRIPT: render("startup/link.ld", board=board, slot=slot),
    }


def agent_files(models: Sequence[Interface]) -> dict[str, str]:
    """The agent as a library: all of it but the port."""
    library = {name: verbatim(f"agent/{name}") for name in ("aotc_agent.h", "aotc_agent.c")}
    return library | {name: render(f"agent/{name}", models=models) for name in ("aotc_models.h", "aotc_models.c")}


def port_files(board: Board) -> dict[str, str]:
    files = {"aotc_board.h": render("ports/aotc_board.h", board=board)}
    if board.arduino:
        return files | {"port/arduino.cpp": render("ports/arduino.cpp", board=board)}
    if not board.port:
        raise InputError(
            f"Firmware for {board.name} needs a serial driver. Give the board's file `port`, a list of C files, or an "
            "[arduino] table."
        )
    for name in board.port:
        path = next((path for base in (board.directory, TEMPLATES / "ports") if (path := base / name).is_file()), None)
        if path is None:
            shipped = ", ".join(sorted(file.name for file in (TEMPLATES / "ports").glob("*.c")))
            raise InputError(f"The port file {name!r} is neither in {board.directory} nor one of aotc's: {shipped}.")
        files[f"port/{path.name}"] = path.read_text(encoding="utf-8-sig", errors="replace")
    return files


def build_agent_firmware(
    sources: Path, model: Interface, board: Board, toolchain: Toolchain, work: Path, slot: Region | None = None
) -> Path:
    """Builds the model in `sources` into firmware that only serves the agent."""
    files = (
        agent_files([model]) | port_files(board) | {"main.c": render("agent/main.c", bare_metal=board.is_bare_metal)}
    )
    support = [path for path in write_files(work, files) if path.suffix == ".c"]
    objects = toolchain.compile(sorted(sources.glob("*.c")), sources)
    if not board.is_bare_metal:
        return toolchain.link([*support, *objects], work / "firmware.exe", [f"-I{work}", "-iquote", str(sources)])
    flags = ["-iquote", str(sources), "-DAOTC_PORT_MAY_SLEEP"]
    return link_image(board, toolchain, objects, support, work, flags, slot)


def link_image(
    board: Board,
    toolchain: Toolchain,
    objects: Sequence[Path],
    sources: Sequence[Path],
    work: Path,
    flags: list[str],
    slot: Region | None = None,
) -> Path:
    """Links objects with the board's start-up code and other support code, which are compiled with `flags`."""
    startup = [path for path in write_files(work, startup_files(board, slot)) if path.suffix == ".c"]
    support = toolchain.compile([*startup, *sources], work, ["-Os", "-fno-lto", "-w", f"-I{work}", *flags])
    link_flags = [f"-T{work / LINKER_SCRIPT}", "-Wl,--gc-sections", "-Wl,--entry=reset_handler"]
    try:
        return toolchain.link([*support, *objects], work / "firmware.elf", link_flags)
    except ToolError as error:
        if overflow := re.search(r"region [`'](FLASH|RAM)':? overflowed by (\d+) bytes", str(error)):
            memory, region = ("flash", board.flash) if overflow[1] == "FLASH" else ("RAM", board.ram)
            raise does_not_fit(board, memory, region.bytes + int(overflow[2]), region.bytes) from None
        if slot and "overlap" in str(error):
            raise InputError(
                f"The slot at {slot.origin:#x} leaves no room for the firmware that tests it on {board.name}. "
                "Build the image for a slot further into the flash."
            ) from None
        raise


def does_not_fit(board: Board, memory: str, needed: int, present: int, cure: str = "") -> BudgetError:
    cure = cure or f"--optimize {'ram' if memory == 'RAM' else 'size'}"
    return BudgetError(
        f"The firmware needs {needed:,} bytes of {memory}, and {board.name} has {present:,}: "
        f"{needed - present:,} too few. Try {cure}, a smaller model or a larger board."
    )
