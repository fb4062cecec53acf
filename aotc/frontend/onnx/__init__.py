"""The ONNX frontend: `model` reads the file, and `converters` make a graph of its nodes.

Quantized ONNX spells integer layers as float ones between a dequantize and a quantize; `reals` folds those.
"""

from collections.abc import Mapping
from pathlib import Path

from aotc.frontend.onnx.importer import import_model
from aotc.frontend.onnx.model import opset_warnings, read_model
from aotc.frontend.problems import Warn, ignore
from aotc.ir import Graph, Shape


def read(
    contents: bytes, path: Path | None = None, input_shapes: Mapping[str, Shape] | None = None, warn: Warn = ignore
) -> Graph:
    """`input_shapes` are by input name, or under "" for the only input."""
    model = read_model(contents, path)
    for warning in opset_warnings(model):
        warn(warning)
    return import_model(model, input_shapes or {})
