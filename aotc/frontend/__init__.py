"""Model files become graphs here, or a diagnostic. No detail of a file format goes further."""

import importlib
import os
from pathlib import Path

from aotc.errors import InputError
from aotc.frontend.formats import Format, identify
from aotc.ir import Graph, verify

MAX_FILE_BYTES = 256 << 20

__all__ = ["load"]


def load(path: str | os.PathLike[str]) -> Graph:
    """Reads a model in any supported format, which is recognised by its content and not by its name."""
    path = Path(path)
    try:
        graph = _read(*identify(_contents(path)), path)
        verify(graph)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return graph


def _contents(path: Path) -> bytes:
    if path.is_dir():
        raise InputError("This is a folder. Give the path of a .tflite, .onnx or .aotc file.")
    try:
        with path.open("rb") as file:
            contents = file.read(MAX_FILE_BYTES + 1) if path.stat().st_size <= MAX_FILE_BYTES else None
    except OSError as error:
        raise InputError(f"The model cannot be read: {error.strerror}. Check the path.") from None
    if contents is None or len(contents) > MAX_FILE_BYTES:
        raise InputError(f"The file is over the limit of {MAX_FILE_BYTES >> 20} MB, and fits no microcontroller.")
    return contents


def _read(format: Format, contents: bytes, path: Path) -> Graph:
    # Imported on demand, since each format's library takes a noticeable time to load.
    graph: Graph = importlib.import_module(f"{__name__}.{format}").read(contents, path)
    return graph
