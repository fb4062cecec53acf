"""The bytes of a model's image. The C structs are written from the records here."""

import ctypes
import math
import zlib
from ctypes import c_float, c_int32, c_uint32
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from aotc.errors import InputError, naming
from aotc.targets.cores import TARGETS, Guard, Target

MAGIC = b"AOTi"
FORMAT_VERSION = 1
MAX_RANK = 8
MAX_BYTES = 1 << 28
CHECKSUM_BYTES = 4  # at the very end, so that a write which stops early leaves them erased
# Numbered from 0, for ever.
ELEMENT_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "bool")
# One bit each, for ever. Firmware must have every one that an image was built with.
ABI_TRAITS = (
    Guard("little-endian data", "!defined(__BYTE_ORDER__) || __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__"),
    Guard("big-endian data", "defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__"),
    Guard("all the ABI's registers", "!defined(__ARM_RWPI) && !defined(__FDPIC__) && !defined(__riscv_abi_rve)"),
    Guard("unaligned access", "defined(__ARM_FEATURE_UNALIGNED)"),
    Guard("a floating-point unit", "defined(__ARM_FP) || defined(__riscv_flen)"),
    Guard(
        "doubles in hardware", "(defined(__ARM_FP) && (__ARM_FP & 8)) || (defined(__riscv_flen) && __riscv_flen > 32)"
    ),
    Guard("a vector unit", "defined(__ARM_FEATURE_MVE) || defined(__riscv_vector)"),
    Guard("vectors of floats", "(defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)) || defined(__riscv_zve32f)"),
    Guard("the soft-float ABI of RISC-V", "defined(__riscv_float_abi_soft)"),
    Guard("the single-float ABI of RISC-V", "defined(__riscv_float_abi_single)"),
)


Field = tuple[str, Any, str]  # its name, its type and a comment

HEADER_FIELDS: tuple[Field, ...] = (
    ("magic", c_uint32, ""),
    ("bytes", c_uint32, "of the whole image, whose last four are the CRC-32 of all the others"),
    ("format_version", c_uint32, "it and the two before it stay where they are in every version"),
    ("core", c_uint32, "the CRC-32 of its name"),
    ("abi", c_uint32, "AOTC_IMAGE_ABI, in the image's own build"),
    ("address", c_uint32, "of the slot"),
    ("slot_bytes", c_uint32, ""),
    ("interface", c_uint32, "a hash of the types and shapes of the inputs and outputs, and of how they are given"),
    ("model_version", c_uint32, "the user's own number"),
    ("build_id", c_uint32, ""),
    ("arena_bytes", c_uint32, ""),
    ("state_bytes", c_uint32, ""),
    ("stack_bytes", c_uint32, ""),
    ("steps", c_uint32, ""),
    ("inputs", c_uint32, ""),
    ("outputs", c_uint32, ""),
    ("reset", c_uint32, "this and the rest are the addresses of functions"),
    ("run", c_uint32, ""),
    ("step", c_uint32, ""),
    ("begin", c_uint32, "only for a streamed input, as is the next"),
    ("next_row", c_uint32, ""),
)
TENSOR_FIELDS: tuple[Field, ...] = (
    ("type", c_uint32, "an aotc_image_type"),
    ("bytes", c_uint32, ""),
    ("scale", c_float, "0 if it is not quantized with one scale"),
    ("zero_point", c_int32, ""),
    ("locate", c_uint32, "the address of a function"),
    ("rank", c_uint32, ""),
    ("shape", c_uint32 * MAX_RANK, ""),
)


class _Header(ctypes.LittleEndianStructure):
    _fields_ = [field[:2] for field in HEADER_FIELDS]


class _Tensor(ctypes.LittleEndianStructure):
    _fields_ = [field[:2] for field in TENSOR_FIELDS]


@dataclass(frozen=True)
class ImageTensor:
    dtype: str
    shape: tuple[int, ...]
    scale: float | None
    zero_point: int | None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class ImageHeader:
    format_version: int
    model_version: int
    target: str
    abi: tuple[str, ...]  # what the firmware's build must have
    address: int
    bytes: int
    slot_bytes: int
    checksum: int
    interface: int
    build_id: int
    arena_bytes: int
    state_bytes: int
    stack_bytes: int
    inputs: tuple[ImageTensor, ...]
    outputs: tuple[ImageTensor, ...]

    def __str__(self) -> str:
        return (
            f"Version {self.model_version} of the model, for {self.target} with {', '.join(self.abi)}.\n"
            f"Flash  {self.bytes:,} of the {self.slot_bytes:,} bytes at {self.address:#010x}, "
            f"with the checksum {self.checksum:#010x}\n"
            f"RAM    arena {self.arena_bytes:,}, state {self.state_bytes:,}, stack at most {self.stack_bytes:,}\n"
            f"It runs in firmware whose NAME_INTERFACE is {self.interface:#010x}."
        )


@dataclass(frozen=True)
class ModelImage:
    header: ImageHeader
    contents: bytes

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with path.open("rb") as file, naming(path):
                return cls.parse(file.read(min(path.stat().st_size, MAX_BYTES)))
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None

    @classmethod
    def parse(cls, contents: bytes) -> Self:
        """What follows the image, as in a dump of a whole slot, is left out."""
        if not contents.startswith(MAGIC):
            raise InputError("This is not a model's image. Give the .img file that `aotc image` wrote.")
        size = int.from_bytes(contents[4:8], "little")
        if len(contents) < max(size, ctypes.sizeof(_Header)):
            raise InputError(f"The image is cut short after {len(contents):,} bytes. Copy or build it again.")
        contents = contents[:size]
        if size < ctypes.sizeof(_Header) or contents != sealed(contents[:-CHECKSUM_BYTES]):
            raise InputError("The image is damaged: its checksum is wrong. Copy it as binary data, or build it again.")
        return cls(_decoded(contents), contents)


def is_image(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def sealed(body: bytes) -> bytes:
    return body + zlib.crc32(body).to_bytes(CHECKSUM_BYTES, "little")


def core_number(target: Target) -> int:
    return zlib.crc32(target.name.encode())


def _decoded(contents: bytes) -> ImageHeader:
    raw = _Header.from_buffer_copy(contents)
    target = next((name for name, each in TARGETS.items() if core_number(each) == raw.core), None)
    if raw.format_version != FORMAT_VERSION or not target:
        raise InputError("The image is of a later format, or for a later core, than this aotc knows. Upgrade aotc.")
    count, start = raw.inputs + raw.outputs, ctypes.sizeof(_Header)
    fits = start + count * ctypes.sizeof(_Tensor) <= len(contents)
    records = (_Tensor * count).from_buffer_copy(contents, start) if fits else ()
    if not fits or any(each.type >= len(ELEMENT_TYPES) or each.rank > MAX_RANK for each in records):
        raise InputError("The image's header makes no sense. Build it again with `aotc image`.")
    tensors = tuple(
        ImageTensor(
            ELEMENT_TYPES[each.type],
            tuple(each.shape[: each.rank]),
            *((each.scale, each.zero_point) if each.scale else (None, None)),
        )
        for each in records
    )
    plain = {name for name, *_ in HEADER_FIELDS} & ImageHeader.__annotations__.keys() - {"abi", "inputs", "outputs"}
    numbers = {name: getattr(raw, name) for name in plain}
    return ImageHeader(
        target=target,
        abi=tuple(trait.description for bit, trait in enumerate(ABI_TRAITS) if raw.abi >> bit & 1),
        checksum=int.from_bytes(contents[-CHECKSUM_BYTES:], "little"),
        inputs=tensors[: raw.inputs],
        outputs=tensors[raw.inputs :],
        **numbers,
    )
