"""The build systems that aotc writes for."""

from enum import StrEnum
from typing import TypeVar

from aotc.errors import unknown

_Format = TypeVar("_Format", bound=StrEnum)


class LibraryFormat(StrEnum):
    C = "c"
    PLATFORMIO = "platformio"
    ARDUINO = "arduino"
    CMAKE = "cmake"
    ZEPHYR = "zephyr"
    ESP_IDF = "esp-idf"


class ProjectFormat(StrEnum):
    PLATFORMIO = "platformio"
    CMAKE = "cmake"
    MAKE = "make"
    PICO_SDK = "pico-sdk"
    ESP_IDF = "esp-idf"


class HookFormat(StrEnum):
    CMAKE = "cmake"
    PLATFORMIO = "platformio"


def find_format(formats: type[_Format], name: str) -> _Format:
    if name not in list(formats):
        raise unknown("format", name, map(str, formats))
    return formats(name)
