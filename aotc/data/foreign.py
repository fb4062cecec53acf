"""Refuses the pictures, sounds, archives and other files whose bytes would pass for raw data."""

import bz2
import re
import zlib
from contextlib import suppress

import puremagic

from aotc.errors import InputError

_ONLY_INPUT = "Give it as a model's only input, in a file that ends in"
_IMAGE, _SOUND = f"This is an image file. {_ONLY_INPUT} .png or .jpg.", f"This is a sound file. {_ONLY_INPUT} .wav."
_LOAD = "Load it with its own library, and save the arrays with numpy.savez."
_PICKLE = "This is a pickle, which aotc never opens. Save the arrays with numpy.savez."
_MODEL = "This is a model, not data. Give the model first, and the data after --input."
ARCHIVE = "This is an archive, or a compressed file. Unpack it, and give the data inside."

_BY_MEDIA_TYPE = {
    "^image/": _IMAGE,
    "^audio/": _SOUND,
    "zip|compress|rar|tar$|xz|lz|zstd": ARCHIVE,
}
# What puremagic lacks, or knows by too few bytes. Each is matched against a file's two ends, joined.
_BY_SIGNATURE = {
    rb"\x89PNG|\xff\xd8\xff.*\xff\xd9\Z|BM.{4}\0{4}.{4}[^\0]\0{3}|P[4-6]\s+(#[^\n]*\s+)*\d+\s+\d+\s": _IMAGE,
    rb"RIFF.{4}WAVE|ID3[\x02-\x04]\0": _SOUND,
    rb"\x80[\x04\x05]\x95.{4}\0{4}|\x80[\x02\x03][c\]}(].*\.\Z|PK\x03\x04.{26}[\w.-]+/data\.pkl": _PICKLE,
    rb"\xd0\xcf\x11\xe0|PK\x03\x04.{26}(\[Content_|_rels/|docProps/|xl/|mimetype)": "Save this spreadsheet as CSV.",
    rb"\x89HDF|MATLAB \d|PAR1|ARROW1|CDF[\x01\x02]|.{4}\0{4}\{\"": f"This is a container of arrays. {_LOAD}",
    rb"....TFL3": _MODEL,
}
# Formats with no signature to speak of.
_BY_SUFFIX = {
    ".br .lzma .z": ARCHIVE,
    ".tga .ico": _IMAGE,
    ".mp3": _SOUND,
    ".pkl .pickle": _PICKLE,
    ".pb .tfrecord .msgpack .mat": f"This is a container of arrays. {_LOAD}",
    ".onnx": _MODEL,
    ".pt2": _MODEL,
}
_END_BYTES = 1024
_TRIAL_BYTES = 1 << 16


def refuse_known_format(contents: bytes) -> None:
    ends = contents[:_END_BYTES] + contents[-_END_BYTES:]
    for signature, message in _BY_SIGNATURE.items():
        if re.match(signature, ends, re.DOTALL):
            raise InputError(message)


def refuse_foreign(contents: bytes, suffix: str, *, is_text: bool) -> None:
    """Raw data may begin with any two or three bytes, so a short signature counts only if the `suffix` agrees."""
    if not is_text and _unpacks(contents):
        raise InputError(ARCHIVE)
    with suppress(puremagic.PureError):
        for found in puremagic.magic_string(contents):
            is_named = bool(suffix and found.mime_type) and found.extension == suffix
            if is_named or (not is_text and _is_distinctive(found.byte_match)):
                messages = (text for kind, text in _BY_MEDIA_TYPE.items() if re.search(kind, found.mime_type))
                raise InputError(next(messages, f"This is no array, but another kind of file ({found.name}). {_LOAD}"))
    for suffixes, message in _BY_SUFFIX.items():
        if suffix in suffixes.split():
            raise InputError(f"{message} If it is raw data, end its name in .bin.")


def _is_distinctive(signature: bytes) -> bool:
    """Runs of one value, and numbers near zero, are what raw data is full of."""
    return len(signature) >= 4 and len(set(signature)) >= 3 and sum(0x10 <= byte < 0xF0 for byte in signature) >= 3


def _unpacks(contents: bytes) -> bool:
    """gzip, zlib and bzip2 have short signatures, but chance makes no valid stream."""
    for stream in zlib.decompressobj(zlib.MAX_WBITS | 32), bz2.BZ2Decompressor():
        with suppress(zlib.error, OSError):
            if len(stream.decompress(memoryview(contents)[: 1 << 20], _TRIAL_BYTES)) == _TRIAL_BYTES or stream.eof:
                return True
    return False
