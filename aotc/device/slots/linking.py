"""Links a model into an image, and gives firmware the means to call one."""

import ctypes
import json
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aotc.device.image import Image
from aotc.device.model import Firmware
from aotc.device.slots import format
from aotc.device.slots.format import CHECKSUM_BYTES, MAX_BYTES, ImageTensor, ModelImage, core_number, sealed
from aotc.device.templates import render, write_files
from aotc.device.toolchain import find_toolchain
from aotc.errors import BudgetError, InputError
from aotc.options import parse_bytes
from aotc.targets.cores import Architecture, Target
from aotc.targets.memories import Region

_C_TYPES = {ctypes.c_uint32: "uint32_t", ctypes.c_int32: "int32_t", ctypes.c_float: "float"}


@dataclass(frozen=True)
class Outline:
    """What an image's header says of its model."""

    inputs: tuple[ImageTensor, ...]
    outputs: tuple[ImageTensor, ...]
    conventions: dict[str, object]  # whatever else firmware relies on, and retraining must therefore keep

    @property
    def interface(self) -> int:
        kinds = [[(each.dtype, each.shape) for each in side] for side in (self.inputs, self.outputs)]
        return zlib.crc32(json.dumps([kinds, self.conventions], sort_keys=True).encode())


def parse_slot(text: str) -> Region:
    found = re.fullmatch(
        r"\s*(0x[0-9a-f_]{1,12}|\d{1,10})\s*:\s*(?:(0x[0-9a-f_]{1,12})|(\d[^x]*))", text, re.IGNORECASE
    )
    if not found:
        raise InputError(f"{text!r} is not a slot. Write its address and its size, such as 0x08040000:128K.")
    address = int(found[1].replace("_", ""), 16 if "x" in found[1].lower() else 10)
    size = int(found[2].replace("_", ""), 16) if found[2] else parse_bytes(found[3])
    if address % 4:
        raise InputError(f"A slot starts at a multiple of 4, which {address:#x} is not.")
    return Region(address, size or 0)


def link_model(firmware: Firmware, outline: Outline, target: Target, slot: Region, version: int, work: Path) -> Image:
    """All of the image but its checksum."""
    if target.architecture is Architecture.HOST:
        raise InputError("An image is for a microcontroller's flash. Give its core with --target.")
    if not 0 <= version < 1 << 32:
        raise InputError(f"The model's version must be from 0 to {(1 << 32) - 1:,}, not {version:,}.")
    if any(len(each.shape) > format.MAX_RANK for each in (*outline.inputs, *outline.outputs)):
        raise InputError(f"An image's inputs and outputs have at most {format.MAX_RANK} axes. Reshape them.")
    context = {"model": firmware.model, "outline": outline, "slot": slot, "version": version, "format": format}
    files = {
        **firmware.files,
        **checker_files(),
        "aotc_header.c": render("image/header.c", core=core_number(target), **context),
        "image.ld": render("image/image.ld", **context),
    }
    write_files(work, files)
    sources = [work / name for name in files if name.endswith(".c") and name != "aotc_image.c"]
    toolchain = find_toolchain(target, firmware.cc, firmware.cflags, firmware.link)
    flags = [f"-T{work / 'image.ld'}", "-Wl,--gc-sections", "-Wl,--entry=aotc_header"]
    linked = Image.read(toolchain.link(toolchain.compile(sources, work), work / "image.elf", flags))
    start, end = (linked.symbols[name].address for name in ("aotc_variables_start", "aotc_variables_end"))
    if end > start:
        names = [name for name, each in linked.symbols.items() if start <= each.address < end and each.bytes]
        raise InputError(
            f"An image has no RAM but the arena and the state, and this one has variables: {', '.join(names)}. "
            "Make them constant, or leave out the file or the flag that brings them."
        )
    return linked


def image_of(linked: Image, slot: Region) -> ModelImage:
    size = linked.symbols["aotc_image_bytes"].address
    if size > min(slot.bytes, MAX_BYTES):
        raise BudgetError(
            f"The image takes {size:,} bytes, and the slot has {slot.bytes:,}. "
            "Try --optimize size, a smaller model or a larger slot."
        )
    body = bytearray(size - CHECKSUM_BYTES)
    for address, data in linked.segments:
        skipped = max(slot.origin - address, 0)  # a segment may start with the ELF file's own headers
        start = address + skipped - slot.origin
        body[start : start + len(data) - skipped] = data[skipped:]
    return ModelImage.parse(sealed(bytes(body)))


def checker_files() -> dict[str, str]:
    """The same for every model."""
    crc_of_nibbles = [zlib.crc32(bytes([16 * each]), 0xFFFF_FFFF) ^ 0xFFFF_FFFF for each in range(16)]
    context = {"format": format, "declarations": _declarations, "crc_of_nibbles": crc_of_nibbles}
    return {name: render(f"image/{name}", **context) for name in ("aotc_image.h", "aotc_image.c")}


def interface_file(name: str, outline: Outline, target: Target) -> dict[str, str]:
    """What firmware expects of every image of a model. Retraining leaves it as it is."""
    text = render("image/interface.h", NAME=name.upper(), outline=outline, target=target, core=core_number(target))
    return {f"{name}_interface.h": text}


def through_image(firmware: Firmware, outline: Outline, target: Target, image: ModelImage) -> Firmware:
    """Firmware with the same C API, which has the image in its slot and none of the model linked in."""
    name, header = firmware.model.name, image.header
    rows = [", ".join(map(str, image.contents[start : start + 32])) for start in range(0, header.bytes, 32)]
    files = {
        f"{name}.h": firmware.files[f"{name}.h"],
        f"{name}.c": render("image/proxy.c", model=firmware.model, outline=outline, header=header, rows=rows),
        **checker_files(),
        **interface_file(name, outline, target),
    }
    return replace(firmware, files=files, link=(), slot=Region(header.address, header.bytes))


def _declarations(fields: Sequence[format.Field]) -> str:
    lines = []
    for name, kind, comment in fields:
        is_array = issubclass(kind, ctypes.Array)
        declaration = f"{_C_TYPES[kind._type_]} {name}[{kind._length_}]" if is_array else f"{_C_TYPES[kind]} {name}"
        lines.append(f"    {declaration};" + f" /* {comment} */" * bool(comment))
    return "\n".join(lines)
