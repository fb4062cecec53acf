"""From a model and the options for reading it, to the graph that defines what the firmware must compute."""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from aotc.errors import InputError, naming, unknown
from aotc.frontend import load, load_outline, read_file
from aotc.frontend.formats import Format, identify
from aotc.frontend.outline import Outline, outline_graph
from aotc.frontend.plugins import load_plugins
from aotc.ir import DType, Graph, Shape, verify
from aotc.ops.window import Layout
from aotc.options import Options, Several, by_name
from aotc.passes.boundary import Wishes, adapt_boundary

Model = Path | str | Graph
_T = TypeVar("_T")


def read_model(model: Model, options: Options) -> tuple[Graph, list[str]]:
    """The graph, and notes on how it came about."""
    shapes = _parsed(options.input_shape, _shape)
    inputs = Wishes(
        _parsed(options.input_layout, parse_layout),
        _parsed(options.input_type, _dtype),
        _parsed(options.input_mean, _numbers),
        _parsed(options.input_std, _numbers),
    )
    outputs = Wishes(_parsed(options.output_layout, parse_layout), _parsed(options.output_type, _dtype))
    load_plugins(options.plugin)
    notes: list[str] = []
    if isinstance(model, Graph):
        if shapes or options.calibrate:
            raise InputError("A model from the builder has its shapes and its quantization. Leave those options out.")
        graph = model
    elif options.calibrate:
        graph, notes = _calibrated(Path(model), shapes, options.calibrate)
    else:
        graph = load(model, shapes, warn=notes.append)
    if (inputs, outputs) != (Wishes(), Wishes()):
        is_onnx = not isinstance(model, Graph) and identify(read_file(Path(model)))[0] is Format.ONNX
        graph = adapt_boundary(graph, inputs, outputs, Layout.NCHW if is_onnx else Layout.NHWC)
    verify(graph)
    return graph, notes


def read_outline(model: Model, options: Options) -> Outline:
    load_plugins(options.plugin)
    if isinstance(model, Graph):
        return outline_graph(model)
    return load_outline(Path(model), _parsed(options.input_shape, _shape))


def _calibrated(path: Path, shapes: dict[str, Shape], data: str) -> tuple[Graph, list[str]]:
    from aotc.frontend.onnx.calibration import calibrate  # loading onnx takes a noticeable time

    with naming(path):
        format, contents = identify(read_file(path))
        if format is not Format.ONNX:
            raise InputError("--calibrate takes a float ONNX model. Quantize TFLite with its converter.")
        return calibrate(contents, path, shapes, data)


def _parsed(settings: Several, parse: Callable[[str], _T]) -> dict[str, _T]:
    return {name: parse(text) for name, text in by_name(settings).items()}


def _choice(kind: str, text: str, choices: Iterable[_T]) -> _T:
    named = {str(choice): choice for choice in choices}
    if text.lower() not in named:
        raise unknown(kind, text, named)
    return named[text.lower()]


def parse_layout(text: str) -> Layout:
    return _choice("layout", text, Layout)


def _dtype(text: str) -> DType:
    return _choice("type", text, (DType.INT8, DType.UINT8, DType.FLOAT32))


def _words(text: str) -> list[str]:
    return re.split(r"\s*[,xX\s]\s*", text.strip("[]() ,"))


def _shape(text: str) -> Shape:
    if not all(re.fullmatch(r"[1-9][0-9]{0,9}", word) for word in _words(text)):
        raise InputError(f"{text!r} is not a shape. Write positive whole numbers, such as 1,3,96,96.")
    return tuple(map(int, _words(text)))


def _numbers(text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, _words(text)))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise InputError(f"{text!r} is not a list of numbers. Write one, or one for each channel: 123.7,116.3,103.5.")
    return numbers
