"""The attributes that convolutions and pools share."""

from aotc.errors import InputError
from aotc.frontend.onnx.layer import Layer
from aotc.ir import Shape
from aotc.ops.window import Padding, Window, same_padding


def read_window(layer: Layer, spatial: Shape, default_size: Shape = ()) -> Window:
    rank = len(spatial)
    size = layer.attribute("kernel_shape", default_size)
    strides, dilations = layer.attribute("strides", (1,) * rank), layer.attribute("dilations", (1,) * rank)
    pads = layer.attribute("pads", (0,) * 2 * rank)
    if {len(size), len(strides), len(dilations), len(pads) / 2} != {rank} or default_size not in ((), size):
        raise InputError(f"Its window does not fit an input with {rank} spatial axes. Export the model again.")
    same = same_padding(spatial, size, strides, dilations)
    paddings: dict[str, Padding] = {
        "NOTSET": tuple(zip(pads[:rank], pads[rank:], strict=True)),
        "VALID": ((0, 0),) * rank,
        "SAME_UPPER": same,
        "SAME_LOWER": tuple((after, before) for before, after in same),
    }
    return Window(size, strides, dilations, layer.choice("auto_pad", paddings))
