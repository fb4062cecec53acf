"""Tells sounds and pictures from other files."""

import re
from enum import StrEnum
from pathlib import Path

from aotc.downloads import refuse_stand_in
from aotc.errors import InputError

_HEAD_BYTES = 4096


class Medium(StrEnum):
    SOUND = "sound"
    PICTURE = "picture"


# Only those that raw data does not begin with by chance.
_SIGNATURES = {
    Medium.SOUND: rb"(RIFF|RIFX|RF64).{4}WAVE|FORM.{4}AIF[FC]|fLaC[\0\x80]\0\0\x22|OggS\0\x02",
    Medium.PICTURE: rb"\x89PNG\r\n|\xff\xd8\xff.{3}(JFIF|Exif|Adobe)|GIF8[79]a|RIFF.{4}WEBP",
}
# Some of these cannot be read. They are listed so that a folder of them is refused, and not passed over.
_SUFFIXES = {
    Medium.SOUND: ".wav .wave .flac .ogg .opus .aif .aiff .mp3 .m4a .aac .wma",
    Medium.PICTURE: ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .avif .ppm .pgm .pbm .heic .heif",
}


def medium_of(path: Path) -> Medium | None:
    """By its first bytes, or else by its name. A pipe is left unread."""
    head = _head(path) if path.is_file() else b""
    signed = (medium for medium, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL))
    named = (medium for medium, suffixes in _SUFFIXES.items() if path.suffix.lower() in suffixes.split())
    return next(signed, None) or next(named, None)


def require_contents(path: Path) -> None:
    """Refuses what a decoder would only call an unknown format."""
    if path.exists() and not path.is_file():
        raise InputError("It is a pipe or a device. Save the data in a file.")
    if not (head := _head(path)):
        raise InputError("It is empty.")
    refuse_stand_in(head, "data")


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InputError(f"It cannot be read: {error.strerror}.") from None
