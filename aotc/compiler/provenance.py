"""Identifies the model that a build came from."""

import hashlib
from pathlib import Path

from aotc.frontend import read_file
from aotc.frontend.formats import Format, identify

_CHUNK_BYTES = 1 << 20


def source_sha256(path: Path) -> str:
    """Of the model's file, followed by each file of external weights in the order of their names."""
    digest = hashlib.sha256(stored := read_file(path))
    format, contents = identify(stored)
    if format is Format.ONNX:
        from aotc.frontend.onnx.model import external_files  # loading onnx takes a noticeable time

        for file in external_files(contents, path):
            with file.open("rb") as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    digest.update(chunk)
    return digest.hexdigest()
