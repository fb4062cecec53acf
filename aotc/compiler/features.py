"""What --features means: a front end, built in or from a file, before the model."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from aotc.data import Cases, Data, read_cases
from aotc.errors import InputError, unknown
from aotc.frontend import load
from aotc.frontend.limits import check_limits
from aotc.frontend.microfrontend import BYTE_SCALE, CHANNELS, MICROFRONTENDS, SAMPLE_RATE, Microfrontend
from aotc.ir import Graph
from aotc.ops.reference import Reference
from aotc.ops.rescaling import BYTES
from aotc.options import Options, by_name, names_a_file
from aotc.passes.boundary import chain
from aotc.problems import Warn, ignore

_SCALE_TOLERANCE = 0.1


def sample_rate(options: Options) -> int | None:
    """Of the first input, where the front end is built in. A file does not say."""
    return SAMPLE_RATE if options.features in MICROFRONTENDS else None


def add_features(model: Graph, options: Options, warn: Warn = ignore) -> Graph:
    if options.features is None:
        return model
    if not model.inputs:
        raise InputError("The model has no input for a front end to feed. Leave --features out.")
    for flag in ("input_layout", "input_type", "input_mean", "input_std"):
        if by_name(getattr(options, flag)).keys() & {"", model.inputs[0].name}:
            raise InputError(f"With --features, the input is the front end's. Leave --{flag.replace('_', '-')} out.")
    if options.features in MICROFRONTENDS:
        front = _built_in(options.features, MICROFRONTENDS[options.features], model, warn)
    elif names_a_file(options.features):
        front = load(Path(options.features), warn=warn)
    else:
        raise unknown("front end", options.features, MICROFRONTENDS)
    check_limits(chained := chain(front, model))
    return chained


def cases_for(model: Graph, data: Data, options: Options) -> Cases:
    """The model's own inputs, from data for its front end if it has one. Without state, each case starts afresh."""
    if options.features is None:
        return read_cases(data, model.inputs)
    front = add_features(replace(model, outputs={x.name: x for x in model.inputs}), options)
    cases, reference, results = read_cases(data, front.inputs), Reference(front.without_dead_nodes()), []
    for index in range(len(cases)):
        if not model.states:
            reference.reset()
        results.append(reference.run(cases.case(index))[: len(model.inputs)])
    return replace(cases, arrays=tuple(map(np.stack, zip(*results, strict=True))))


def _built_in(name: str, front: Microfrontend, model: Graph, warn: Warn) -> Graph:
    x = model.inputs[0]
    frames, rest = divmod(x.type.elements, CHANNELS)
    if rest:
        raise InputError(
            f"The front end {name} gives frames of {CHANNELS} features, and the model's input {x.name!r} is {x.type}. "
            "Give the front end that the model was trained with."
        )
    byte = x.type.dtype if x.type.dtype in BYTES else None
    if byte and x.type.is_per_tensor:
        has_scale = math.isclose(x.type.scale, BYTE_SCALE, rel_tol=_SCALE_TOLERANCE)
        if not has_scale or x.type.zero_point != byte.limits[0]:
            warn(
                f"Warning: {name} gives bytes for a scale of {BYTE_SCALE:.3f} and a zero point of {byte.limits[0]}, "
                f"and {x.name!r} has {x.type.scale:.3g} and {x.type.zero_point}. Check that it was trained with it."
            )
    return front.graph(frames, is_stream=bool(model.states) or not front.takes_clips, byte=byte)
