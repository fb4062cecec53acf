"""The ONNX frontend: `model` reads the file, and `converters` make a graph of its nodes.

The graph is as the file has it: float layers between dequantizes and quantizes, for `aotc.quantize` to fold.
"""

from collections.abc import Mapping
from pathlib import Path

from aotc.frontend.onnx.importer import import_model
from aotc.frontend.onnx.model import opset_warnings, read_model, widening_notes
from aotc.ir import Graph, Shape
from aotc.problems import Warn, ignore


def read(
    contents: bytes, path: Path | None = None, input_shapes: Mapping[str, Shape] | None = None, warn: Warn = ignore
) -> Graph:
    """`input_shapes` are by input name, or under "" for the only input."""
    model = read_model(contents, path)
    for warning in opset_warnings(model) + widening_notes(model):
        warn(warning)
    return import_model(model, input_shapes or {})
