"""Telling what a file is from its content."""

from enum import StrEnum

from aotc.errors import InputError

_ONNX_FIRST_FIELD = b"\x08"  # the protobuf tag of ModelProto.ir_version


class Format(StrEnum):
    """Each names a module of `aotc.frontend` that has `read(contents: bytes, path: Path) -> Graph`."""

    TFLITE = "tflite"
    ONNX = "onnx"
    TEXT = "text"


def identify(contents: bytes) -> tuple[Format, bytes]:
    """The format of the model in a file, and the model's bytes."""
    if not contents.strip():
        raise InputError("The file is empty. Export or download the model again.")
    if contents[4:8] == b"TFL3":
        return Format.TFLITE, contents
    if contents.startswith(_ONNX_FIRST_FIELD):
        return Format.ONNX, contents
    if b"aotc" in contents[:4096]:
        return Format.TEXT, contents
    raise InputError("This is not a model. aotc reads TFLite (.tflite), ONNX (.onnx) and its own text form (.aotc).")
