"""The vendors' SDKs that a project can be built on, in place of aotc's own start-up code, linker script and port."""

from collections.abc import Mapping
from dataclasses import dataclass

from aotc.errors import InputError
from aotc.formats import ProjectFormat
from aotc.targets.boards import Board


@dataclass(frozen=True)
class Sdk:
    name: str
    format: ProjectFormat
    port: str  # in firmware_templates/ports/
    main: str  # the path in a project
    build_files: Mapping[str, str]  # likewise, each with its template in firmware_templates/project/
    programs: tuple[str, ...]  # the names that its build tool goes by
    installation: str
    uploads: tuple[tuple[str, ...], ...]  # the arguments of each run of that tool, to build {project} and flash it
    has_flasher: bool = True  # if not, its project runs the board's flash_command


ARDUINO = Sdk(
    "PlatformIO's Arduino framework",
    ProjectFormat.PLATFORMIO,
    port="arduino.cpp",
    main="src/main.cpp",
    build_files={"platformio.ini": "platformio.ini"},
    programs=("pio", "platformio"),
    installation="Run: pip install platformio",
    uploads=(("run", "--project-dir", "{project}", "--target", "upload", "--upload-port", "{port}"),),
)
PICO_SDK = Sdk(
    "the Pico SDK",
    ProjectFormat.PICO_SDK,
    port="pico_sdk.c",
    main="src/main.c",
    build_files={"CMakeLists.txt": "pico-sdk/CMakeLists.txt"},
    programs=("cmake",),
    installation="Install CMake and picotool, and set PICO_SDK_PATH.",
    uploads=(
        ("-S", "{project}", "-B", "{project}/build", "-DPORT={port}"),
        ("--build", "{project}/build", "--target", "flash"),
    ),
    has_flasher=False,
)
ESP_IDF = Sdk(
    "ESP-IDF",
    ProjectFormat.ESP_IDF,
    port="esp_idf.c",
    main="main/main.c",
    build_files={name: f"esp-idf/{name}" for name in ("CMakeLists.txt", "main/CMakeLists.txt", "sdkconfig.defaults")},
    programs=("idf.py",),
    installation="Install it, and run its export script.",
    uploads=(("--project-dir", "{project}", "--port", "{port}", "flash"),),
)
_BARE_METAL_FORMATS = (ProjectFormat.PLATFORMIO, ProjectFormat.CMAKE, ProjectFormat.MAKE)


def sdks_of(board: Board) -> list[Sdk]:
    """The first is the one that --flash builds with."""
    tables = ((ARDUINO, board.arduino), (PICO_SDK, board.pico_sdk), (ESP_IDF, board.esp_idf))
    return [sdk for sdk, table in tables if table]


def find_sdk(board: Board, format: ProjectFormat) -> Sdk | None:
    """What a project of this format is built on, or None for bare metal."""
    sdks = sdks_of(board)
    formats = tuple(sdk.format for sdk in sdks) or _BARE_METAL_FORMATS
    if format not in formats:
        built_with = " or ".join(sdk.name for sdk in sdks) or "aotc's own start-up code"
        raise InputError(f"{board.name} is built with {built_with}. Use --format {' or '.join(formats)}.")
    return next((sdk for sdk in sdks if sdk.format is format), None)
