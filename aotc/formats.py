"""The build systems that aotc writes for."""

from enum import StrEnum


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
