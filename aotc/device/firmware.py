"""The sources that surround a model in firmware, and building them into an image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from aotc.device.model import Interface
from aotc.device.sdks import Sdk
from aotc.device.templates import TEMPLATES, render, verbatim, write_files
from aotc.device.toolchain import Toolchain
from aotc.errors import BudgetError, InputError, ToolError
from aotc.targets.boards import Board
from aotc.targets.memories import Kind, Region

LINKER_SCRIPT = "link.ld"


@dataclass(frozen=True)
class Contents:
    """What a linker script has to place, beyond the board's own sections."""

    models: Sequence[Interface] = ()
    slot: Region | None = None
    is_emulated: bool = False  # then flash holds what is in any memory that only a driver could read


def startup_files(board: Board, contents: Contents) -> dict[str, str]:
    """The start-up code and the linker script, by file name."""
    family = board.target.family
    filled = [name for name, memory in board.memories.items() if memory.is_volatile and memory.sections.copied]

    def homeless(kind: Kind) -> list[str]:
        sections = {getattr(model.sections, kind) for model in contents.models}
        return sorted(each for each in sections if each and board.has_no_place_for(each, kind))

    places = {"filled": filled, "homeless": {"code": homeless("code"), "constants": homeless("constants")}}
    return {
        "aotc_startup.h": render("startup/aotc_startup.h", filled=filled),
        "aotc_startup.c": render(f"startup/{family.startup}", units=family.units, core=board.target),
        LINKER_SCRIPT: render(
            "startup/link.ld", board=board, slot=contents.slot, emulated=contents.is_emulated, **places
        ),
    }


def fetch_files(board: Board, contents: Contents) -> dict[str, str]:
    """The hooks of the models whose weights are in memory that is not mapped."""
    homes = ((model, board.home_of(model.sections.constants, "constants")) for model in contents.models)
    if fetchers := [(model, home) for model, home in homes if not board.all_memories[home].mapped]:
        return {
            "aotc_fetch.c": render("ports/aotc_fetch.c", board=board, fetchers=fetchers, emulated=contents.is_emulated)
        }
    return {}


def agent_files(models: Sequence[Interface]) -> dict[str, str]:
    """The agent as a library: all of it but the port."""
    library = {name: verbatim(f"agent/{name}") for name in ("aotc_agent.h", "aotc_agent.c")}
    return library | {name: render(f"agent/{name}", models=models) for name in ("aotc_models.h", "aotc_models.c")}


def port_files(board: Board, sdk: Sdk | None = None) -> dict[str, str]:
    files = {"aotc_board.h": render("ports/aotc_board.h", board=board)}
    if sdk:
        return files | {f"port/{sdk.port}": render(f"ports/{sdk.port}", board=board)}
    if not board.port:
        raise InputError(
            f"Firmware for {board.name} needs a serial driver. Give the board's file `port`, a list of C files, or a "
            "table for its SDK: [arduino], [pico_sdk] or [esp_idf]."
        )
    for name in board.port:
        path = next((path for base in (board.directory, TEMPLATES / "ports") if (path := base / name).is_file()), None)
        if path is None:
            shipped = ", ".join(sorted(file.name for file in (TEMPLATES / "ports").glob("*.c")))
            raise InputError(f"The port file {name!r} is neither in {board.directory} nor one of aotc's: {shipped}.")
        files[f"port/{path.name}"] = path.read_text(encoding="utf-8-sig", errors="replace")
    return files


def build_agent_firmware(sources: Path, contents: Contents, board: Board, toolchain: Toolchain, work: Path) -> Path:
    """Builds the model in `sources` into firmware that only serves the agent."""
    files = (
        agent_files(contents.models)
        | port_files(board)
        | fetch_files(board, contents)
        | {"main.c": render("agent/main.c", bare_metal=board.is_bare_metal)}
    )
    support = [path for path in write_files(work, files) if path.suffix == ".c"]
    objects = toolchain.compile(sorted(sources.glob("*.c")), sources)
    if not board.is_bare_metal:
        return toolchain.link([*support, *objects], work / "firmware.exe", [f"-I{work}", "-iquote", str(sources)])
    flags = ["-iquote", str(sources), "-DAOTC_PORT_MAY_SLEEP"]
    return link_image(board, toolchain, objects, support, work, flags, contents)


def link_image(
    board: Board,
    toolchain: Toolchain,
    objects: Sequence[Path],
    sources: Sequence[Path],
    work: Path,
    flags: list[str],
    contents: Contents | None = None,
) -> Path:
    """Links objects with the board's start-up code and other support code, which are compiled with `flags`."""
    contents = contents or Contents()
    startup = [path for path in write_files(work, startup_files(board, contents)) if path.suffix == ".c"]
    support = toolchain.compile([*startup, *sources], work, ["-Os", "-fno-lto", "-w", f"-I{work}", *flags])
    link_flags = [f"-T{work / LINKER_SCRIPT}", "-Wl,--gc-sections", "-Wl,--entry=reset_handler"]
    try:
        return toolchain.link([*support, *objects], work / "firmware.elf", link_flags)
    except ToolError as error:
        if overflow := re.search(r"region [`'](FLASH|RAM|\w+_MEMORY)':? overflowed by (\d+) bytes", str(error)):
            region = board.all_memories[name := overflow[1].removesuffix("_MEMORY").lower()]
            memory = "RAM" if name == "ram" else name
            raise does_not_fit(board, memory, region.bytes + int(overflow[2]), region.bytes) from None
        if (slot := contents.slot) and "overlap" in str(error):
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
