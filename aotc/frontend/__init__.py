"""Model files become graphs here, or a diagnostic. No detail of a file format goes further."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path

from aotc.errors import InputError, naming, unknown
from aotc.frontend.budget import BudgetedBuilder
from aotc.frontend.formats import SAVED_MODEL, Format, UnconvertedModelError, identify
from aotc.frontend.limits import MAX_FILE_BYTES, check_limits
from aotc.frontend.outline import Outline, outline_graph
from aotc.ir import Graph, Shape, verify
from aotc.problems import Warn, ignore
from aotc.quantize import fold_pairs

__all__ = ["load", "load_outline", "read_file"]


def load(path: str | os.PathLike[str], input_shapes: Mapping[str, Shape] | None = None, warn: Warn = ignore) -> Graph:
    """Reads a model in any supported format, which is recognised by its content and not by its name.

    `input_shapes` settles the axes that the model leaves open. The name "" stands for a model's only input.
    """
    path, input_shapes = Path(path), input_shapes or {}
    with naming(path):
        format, contents = identify(read_file(path))
        graph = _read(format, contents, path, input_shapes, warn)
        if format.has_pairs:
            graph = fold_pairs(graph, BudgetedBuilder())
        check_limits(graph)
        verify(graph)
        _check_input_shapes(graph, input_shapes)
    return graph


def load_outline(path: Path, input_shapes: Mapping[str, Shape]) -> Outline:
    """It is empty for a model that is still in its training framework's format."""
    with naming(path):
        try:
            format, contents = identify(read_file(path))
            if format is Format.TEXT:
                return outline_graph(_read(format, contents, path, input_shapes, ignore))
            reader = importlib.import_module(f"{__name__}.{format}.outline")
            found: Outline = reader.outline(contents, path, input_shapes)
        except UnconvertedModelError:
            return Outline()
    return found


def read_file(path: Path) -> bytes:
    try:
        if path.is_dir():
            if (path / "saved_model.pb").exists():
                raise UnconvertedModelError(SAVED_MODEL)
            raise InputError("This is a folder. Give the model's own file.")
        with path.open("rb") as file:
            contents = file.read(MAX_FILE_BYTES + 1) if path.stat().st_size <= MAX_FILE_BYTES else None
    except OSError as error:
        raise InputError(f"The model cannot be read: {error.strerror}. Check the path.") from None
    if contents is None or len(contents) > MAX_FILE_BYTES:
        raise InputError(f"The file is over the limit of {MAX_FILE_BYTES >> 20} MB, and fits no microcontroller.")
    return contents


def _read(format: Format, contents: bytes, path: Path, input_shapes: Mapping[str, Shape], warn: Warn) -> Graph:
    # Imported on demand, since each format's library takes a noticeable time to load.
    read = importlib.import_module(f"{__name__}.{format}").read
    graph: Graph = read(contents, path) if format is Format.TEXT else read(contents, path, input_shapes, warn)
    return graph


def _check_input_shapes(graph: Graph, input_shapes: Mapping[str, Shape]) -> None:
    inputs = {tensor.name: tensor for tensor in graph.inputs}
    for name, shape in input_shapes.items():
        tensor = graph.inputs[0] if not name and len(inputs) == 1 else inputs.get(name)
        if tensor is None:
            raise unknown("input", name, inputs)
        if tensor.shape != tuple(shape):
            raise InputError(f"The input {tensor.name!r} is {tensor.type}, and cannot take the shape {list(shape)}.")
