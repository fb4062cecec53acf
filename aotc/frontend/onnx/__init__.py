"""The ONNX frontend: `model` reads the file, and `converters` make a graph of its nodes.

Quantized ONNX spells integer layers as float ones between a dequantize and a quantize; `reals` folds those.
"""

from collections.abc import Mapping
from pathlib import Path

from aotc.frontend.onnx.importer import import_model
from aotc.frontend.onnx.model import read_model
from aotc.ir import Graph, Shape


def read(contents: bytes, path: Path | None = None, input_shapes: Mapping[str, Shape] | None = None) -> Graph:
    """`input_shapes` are by input name, or under "" for the only input."""
    return import_model(read_model(contents, path), input_shapes or {})
