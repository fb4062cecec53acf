"""Builds and spoils the firmware that `aotc verify` talks to."""

import re

from aotc.api.devices import board_of, firmware_of
from aotc.compiler.pipeline import build
from aotc.device import connect
from aotc.device.image import Image
from aotc.options import Options
from aotc.targets.boards import stand_in_for
from tests.support.handwritten import require_tools_for


def agent_image(model, directory, **options):
    """A board that only its SDK can build gets the image of its emulated stand-in."""
    built = build(model, Options(**options))
    board = board_of(built.options)
    require_tools_for(built.target)
    return connect.build(firmware_of(built), stand_in_for(board) if board.has_sdk else board, directory)[0]


def patch_image(elf, pattern, change):
    """Replaces the contents of the largest symbol whose name matches, with what `change` makes of them."""
    image, contents = Image.read(elf), elf.read_bytes()
    symbol = max((s for name, s in image.symbols.items() if re.fullmatch(pattern, name)), key=lambda s: s.bytes)
    address, segment = next((a, data) for a, data in image.segments if a <= symbol.address < a + len(data))
    start = contents.index(segment) + symbol.address - address
    end = start + symbol.bytes
    elf.write_bytes(contents[:start] + change(contents[start:end]) + contents[end:])


def flip_one_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 0x40]) + data[middle + 1 :]
