"""What --features means: a front end, built in or from a file, before the model."""

import math
from pathlib import Path

from aotc.errors import InputError, unknown
from aotc.frontend import load
from aotc.frontend.limits import check_limits
from aotc.frontend.microfrontend import BYTE_SCALE, CHANNELS, MICROFRONTENDS, SAMPLE_RATE, Microfrontend
from aotc.ir import Graph, Tensor
from aotc.ops.rescaling import BYTES
from aotc.options import Options, by_name, names_a_file
from aotc.passes.boundary import chain, slide_input
from aotc.problems import Warn, ignore

_SCALE_TOLERANCE = 0.1


def sample_rate(options: Options) -> int | None:
    """Of the first input. A model's file does not say, so only a built-in front end needs no --sample-rate."""
    if options.features not in MICROFRONTENDS:
        return options.sample_rate
    if options.sample_rate not in (None, SAMPLE_RATE):
        raise InputError(f"The front end {options.features} takes {SAMPLE_RATE:,} Hz. Leave --sample-rate out.")
    return SAMPLE_RATE


def add_features(model: Graph, options: Options, warn: Warn = ignore) -> Graph:
    """With a hop too, for then the rows are frames."""
    if not model.inputs:
        raise InputError("The model has no input for a front end to feed. Leave --features out.")
    for flag in ("input_layout", "input_type", "input_mean", "input_std"):
        if by_name(getattr(options, flag)).keys() & {"", model.inputs[0].name}:
            raise InputError(f"With --features, the input is the front end's. Leave --{flag.replace('_', '-')} out.")
    name = options.features or ""
    if name in MICROFRONTENDS:
        _check_suits(name, model.inputs[0], warn)
        chained = _behind_built_in(MICROFRONTENDS[name], _hopping(model, options, CHANNELS))
    elif names_a_file(name):
        chained = _behind_file(load(Path(name), warn=warn), model, options)
    else:
        raise unknown("front end", name, MICROFRONTENDS)
    check_limits(chained)
    return chained


def _hopping(model: Graph, options: Options, frame_length: int) -> Graph:
    return slide_input(model, options.hop, options.hop_axis, frame_length=frame_length) if options.hop else model


def _behind_file(front: Graph, model: Graph, options: Options) -> Graph:
    """One that makes the model's whole window slides with it. Any other runs only on what is new."""
    features = next(iter(front.outputs.values()))
    if options.hop and not front.states and features.type.elements == model.inputs[0].type.elements:
        return slide_input(chain(front, model), options.hop, frames=features)
    return chain(front, _hopping(model, options, next((size for size in features.shape[::-1] if size > 1), 1)))


def _behind_built_in(front: Microfrontend, model: Graph) -> Graph:
    x, is_stream = model.inputs[0].type, bool(model.states) or not front.takes_clips
    return chain(front.graph(x.elements // CHANNELS, is_stream, x.dtype if x.dtype in BYTES else None), model)


def _check_suits(name: str, x: Tensor, warn: Warn) -> None:
    if x.type.elements % CHANNELS:
        raise InputError(
            f"The front end {name} gives frames of {CHANNELS} features, and the model's input {x.name!r} is {x.type}. "
            "Give the front end that the model was trained with."
        )
    if x.type.dtype in BYTES and x.type.is_per_tensor:
        least = x.type.dtype.limits[0]
        if not math.isclose(x.type.scale, BYTE_SCALE, rel_tol=_SCALE_TOLERANCE) or x.type.zero_point != least:
            warn(
                f"Warning: {name} gives bytes for a scale of {BYTE_SCALE:.3f} and a zero point of {least}, and "
                f"{x.name!r} has {x.type.scale:.3g} and {x.type.zero_point}. Check that it was trained with it."
            )
