"""Operators that move elements without changing them."""

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.movement import Pad
from aotc.ops.window import Padding


@converts("PAD", "PADV2", version=5)
def pad(layer: Layer) -> Tensor:
    value = None
    if layer.has_input(2):
        if layer.constant(2).size != 1:
            raise InputError("It must pad with a single value.")
        value = layer.constant(2).item()
    x = layer.as_declared(layer.input())
    return layer.add(Pad(padding=read_padding(layer, 1), value=None if value == x.type.zero_point else value), x)


def read_padding(layer: Layer, index: int) -> Padding:
    amounts = layer.integers(index)
    return tuple(zip(amounts[::2], amounts[1::2], strict=False))
