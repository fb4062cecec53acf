"""Nodes whose results are known when compiling, since every shape is."""

import math

import numpy as np

from aotc.errors import InputError
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Array


@converts("Constant")
def constant(layer: Layer) -> Array:
    for name, value in layer.attributes.items():
        if name.startswith("value") and "string" not in name:
            layer.attributes_read.add(name)
            return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)
    raise InputError("Only dense, numeric constants are supported.")


@converts("ConstantOfShape")
def constant_of_shape(layer: Layer) -> Array:
    shape, value = layer.integers(0), layer.attribute("value", np.zeros(1, np.float32))
    layer.builder.allow_constant(abs(math.prod(shape)), value.itemsize)
    return np.full(shape, value.item(), value.dtype)


@converts("Shape")
def shape(layer: Layer) -> Array:
    lengths = layer.operand().shape
    return np.array(lengths[layer.attribute("start", 0) : layer.attribute("end", len(lengths))], np.int64)


@converts("Size")
def size(layer: Layer) -> Array:
    return np.array(math.prod(layer.operand().shape), np.int64)
