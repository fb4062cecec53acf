"""Inputs that are the same in every release, since they come from a hash and not from a library's generator."""

import hashlib

import numpy as np

import aotc
from aotc.frontend.text import parse

_CASES = 2


def outputs_of(model):
    inputs = {each.name: _values(each) for each in parse(model.read_text()).inputs}
    return list(aotc.run(model, inputs).outputs.values())


def _values(tensor):
    shape, dtype = (_CASES, *tensor.shape), tensor.type.dtype
    digest = hashlib.shake_128(tensor.name.encode()).digest(2 * int(np.prod(shape)))
    fractions = np.frombuffer(digest, "<u2").reshape(shape) / 2**16
    if dtype.numpy.kind == "f":
        return (4 * fractions - 2).astype(dtype.numpy)
    low, high = (max(-(2**15), min(limit, 2**15 - 1)) for limit in dtype.limits)
    return np.floor(low + fractions * (high - low + 1)).astype(dtype.numpy)
