"""The frontend for what `torch.export.save` writes. It needs neither PyTorch nor pickle.

`archive` opens the zip, `program` reads its JSON, and `converters` make a graph of its calls. The graph is as the file
has it: float layers between dequantizes and quantizes, for `aotc.quantize` to fold.
"""

from collections.abc import Mapping
from pathlib import Path

from aotc.frontend.pt2.importer import import_program
from aotc.frontend.pt2.program import read_program
from aotc.ir import Graph, Shape
from aotc.problems import Warn, ignore


def read(
    contents: bytes, path: Path | None = None, input_shapes: Mapping[str, Shape] | None = None, warn: Warn = ignore
) -> Graph:
    """`input_shapes` are by input name, or under "" for the only input."""
    program = read_program(contents)
    for warning in program.warnings:
        warn(warning)
    return import_program(program, input_shapes or {})
