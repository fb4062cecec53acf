"""From a model and the options for reading it, to the graph that defines what the firmware must compute."""

import math
import re
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from aotc.compiler.camera import frame_format, frame_size, takes_frames, wishing_for_pixels
from aotc.compiler.cases import calibration_cases
from aotc.compiler.features import add_features
from aotc.data import Data
from aotc.errors import InputError, naming, unknown
from aotc.frontend import load, load_outline, read_file
from aotc.frontend.formats import Format, identify
from aotc.frontend.limits import check_limits
from aotc.frontend.outline import Outline, outline_graph
from aotc.frontend.plugins import load_plugins
from aotc.ir import DType, Graph, Shape, verify
from aotc.ops.rescaling import BYTES
from aotc.ops.window import Layout
from aotc.options import Options, Several, by_name
from aotc.passes.boundary import Wishes, adapt_boundary, slide_input, take_frames, tie_states
from aotc.passes.loops import open_loops
from aotc.passes.lstms import expand_lstms
from aotc.progress import Progress
from aotc.quantize.calibration import Account, Precision, Request, calibrate, check_is_float

Model = Path | str | Graph
_T = TypeVar("_T")
_PRECISION_ALIASES = {"16x8": "int16", "float": "float32"}


@dataclass(frozen=True)
class Imported:
    graph: Graph
    notes: tuple[str, ...]  # on how it came about
    quantization: Account | None  # if it was calibrated


def read_model(model: Model, options: Options) -> tuple[Graph, list[str]]:
    """The graph, and notes on how it came about."""
    imported = import_fully(model, options)
    return imported.graph, list(imported.notes)


def import_fully(
    model: Model, options: Options, progress: Progress | None = None, data: Data | None = None
) -> Imported:
    """`data` is to calibrate on, in place of the file that the options name."""
    shapes = _parsed(options.input_shape, _shape)
    inputs = Wishes(
        _parsed(options.input_layout, parse_layout),
        _parsed(options.input_type, _dtype),
        _parsed(options.input_mean, _numbers),
        _parsed(options.input_std, _numbers),
    )
    outputs = Wishes(_parsed(options.output_layout, parse_layout), _parsed(options.output_type, _dtype))
    precisions, data = _parsed(options.precision, _precision), options.calibrate or None if data is None else data
    if data is None and (precisions or options.min_snr is not None):
        raise InputError("--precision and --min-snr say how to quantize. Add --calibrate, with typical inputs.")
    if options.hop is None and options.hop_axis is not None:
        raise InputError("--hop-axis says where a window slides. Add --hop, with the number of new rows in a run.")
    camera = frame_format(options), frame_size(options)
    load_plugins(options.plugin)
    notes, account = list[str](), None
    if not isinstance(model, Graph):
        graph = load(model, shapes, warn=notes.append)
    elif shapes:
        raise InputError("A model from the builder has its shapes. Leave --input-shape out.")
    else:
        graph = model
    graph = tie_states(graph, options.state)
    if data is not None:
        names = [x.name for x in graph.inputs]
        request = Request(options.min_snr, precisions, _in_bytes(names, inputs), _in_bytes(graph.outputs, outputs))
        with nullcontext() if isinstance(model, Graph) else naming(model):
            check_is_float(graph)
        cases = calibration_cases(graph, data, options, inputs)
        graph, account = calibrate(open_loops(expand_lstms(graph)), cases, request, progress)
        check_limits(graph)
        notes += [*cases.warnings, *account.notes]
    if takes_frames(options):
        inputs = wishing_for_pixels(graph, inputs, options, notes.append)
    if (inputs, outputs) != (Wishes(), Wishes()):
        format = Format.TEXT if isinstance(model, Graph) else identify(read_file(Path(model)))[0]
        graph = adapt_boundary(graph, inputs, outputs, format.layout)
    if takes_frames(options):
        graph = take_frames(graph, *camera, notes.append)
    elif options.features is not None:
        graph = add_features(graph, options, notes.append)
    elif options.hop is not None:
        graph = slide_input(graph, options.hop, options.hop_axis)
    verify(graph)
    return Imported(graph, tuple(notes), account)


def read_outline(model: Model, options: Options) -> Outline:
    load_plugins(options.plugin)
    if isinstance(model, Graph):
        return outline_graph(model)
    return load_outline(Path(model), _parsed(options.input_shape, _shape))


def _in_bytes(names: Iterable[str], wishes: Wishes) -> set[str]:
    """Those that are to be 8 bits of the model's own numbers, and not pixels."""
    pixels = {*wishes.means, *wishes.deviations}
    return {
        name for name in names if wishes.dtypes.get(name, wishes.dtypes.get("")) in BYTES and not pixels & {name, ""}
    }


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


def _precision(text: str) -> Precision:
    return _choice("precision", _PRECISION_ALIASES.get(text.lower(), text), Precision)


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
