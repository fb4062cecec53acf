"""The TFLite frontend: `reader` makes records of the flatbuffer, and `converters` make a graph of those."""

from collections.abc import Mapping
from pathlib import Path

from aotc.frontend.tflite.importer import Importer
from aotc.frontend.tflite.reader import read_model
from aotc.ir import Graph, Shape
from aotc.problems import Warn, ignore


def read(
    contents: bytes, path: Path | None = None, input_shapes: Mapping[str, Shape] | None = None, warn: Warn = ignore
) -> Graph:
    return Importer(read_model(contents), warn).graph(input_shapes or {})
