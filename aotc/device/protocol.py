"""The frames of the serial protocol, which docs/protocol.md describes."""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum, IntFlag

from cobs import cobs

VERSION = 1
DELIMITER = b"\0"
MAX_FRAME_BYTES = 255  # on the wire, with both delimiters
MAX_CHUNK_BYTES = 232  # of data in one frame
_HEADER = struct.Struct("<II")
_CRC_BYTES = 4


class Request(IntEnum):
    HELLO = 1
    PREPARE = 2
    WRITE = 3
    READ = 4
    CHECKSUM = 5
    RUN = 6


class Reply(IntEnum):
    DONE = 0x80
    PROGRESS = 0x81
    LOST = 0x82
    REFUSED = 0x83
    FAULT = 0x84


class Region(IntEnum):
    ARENA = 0
    STATE = 1
    FIRST_TENSOR = 2  # the inputs follow in order, then the outputs


class Overrun(IntFlag):
    ARENA = 1
    STATE = 2


def pack_words(*words: int) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)


def unpack_words(body: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(body) // 4}I", body)


@dataclass(frozen=True)
class Frame:
    sequence: int
    kind: int
    body: bytes = b""

    def encode(self) -> bytes:
        message = _HEADER.pack(self.sequence, self.kind) + self.body
        return DELIMITER + bytes(cobs.encode(message + pack_words(zlib.crc32(message)))) + DELIMITER


class Decoder:
    """Picks the sound frames out of a stream of bytes."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Frame]:
        *pieces, rest = (self._unfinished + data).split(DELIMITER)
        self._unfinished = rest[-MAX_FRAME_BYTES:]
        return [frame for piece in pieces if piece and (frame := _decode(piece))]


def _decode(piece: bytes) -> Frame | None:
    try:
        decoded = cobs.decode(piece)
    except cobs.DecodeError:
        return None
    message, crc = decoded[:-_CRC_BYTES], decoded[-_CRC_BYTES:]
    if len(message) < _HEADER.size or crc != pack_words(zlib.crc32(message)):
        return None
    sequence, kind = _HEADER.unpack_from(message)
    return Frame(sequence, kind, message[_HEADER.size :])
