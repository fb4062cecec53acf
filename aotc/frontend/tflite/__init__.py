"""The TFLite frontend: `reader` makes records of the flatbuffer, and `converters` make a graph of those."""

from pathlib import Path

from aotc.frontend.tflite.importer import import_model
from aotc.frontend.tflite.reader import read_model
from aotc.ir import Graph


def read(contents: bytes, path: Path | None = None) -> Graph:
    return import_model(read_model(contents))
