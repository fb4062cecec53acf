"""Resizing."""

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Tensor
from aotc.ops.resample import Coordinates, Interpolation, Resize, Snap


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(layer: Layer) -> Tensor:
    x, aligns, centers = layer.input(), layer.option("align_corners"), layer.option("half_pixel_centers")
    if aligns and centers:
        raise InputError("It cannot both align corners and use half-pixel centres. Choose one, and export again.")
    coordinates = Coordinates.ALIGN_CORNERS if aligns else Coordinates.HALF_PIXEL if centers else Coordinates.ASYMMETRIC
    is_float = False
    if layer.code == "RESIZE_NEAREST_NEIGHBOR":
        interpolation, snap = Interpolation.NEAREST, Snap.HALF_UP if aligns or centers else Snap.FLOOR
    else:
        is_float = x.type.dtype in (DType.FLOAT32, DType.UINT8)  # LiteRT blends uint8 in float32 too
        interpolation, snap = Interpolation.LINEAR, Snap.HALF_UP if is_float else Snap.HALF_AWAY
    op = Resize(
        size=layer.integers(1), interpolation=interpolation, coordinates=coordinates, snap=snap, tflite=not is_float
    )
    return layer.as_declared(layer.add(op, x))
