"""Resize and grid sample."""

from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within, is_float
from aotc.frontend.onnx.layer import MICROSOFT, Layer, converts
from aotc.ir import DType, Shape, Tensor
from aotc.ops.resample import Coordinates, GridSample, Interpolation, Outside, Resize, Snap
from aotc.ops.window import Layout

_SNAPS = {
    "round_prefer_floor": Snap.HALF_DOWN,
    "round_prefer_ceil": Snap.HALF_UP,
    "floor": Snap.FLOOR,
    "ceil": Snap.CEIL,
}


@converts("Resize", "Upsample", ignoring=["extrapolation_value"])
def resize(layer: Layer) -> Tensor:
    x = layer.tensor()
    sizes, factors = _sizes_and_factors(layer, x.shape)
    layout = next((each for each in (Layout.NCHW, Layout.NHWC) if _keeps_channels(each, x.shape, sizes)), None)
    if layout is None:
        raise InputError("Only the one or two spatial axes of an image can be resized.")
    interpolation = layer.choice("mode", {str(each): each for each in Interpolation})
    coordinates = layer.choice("coordinate_transformation_mode", {str(each): each for each in Coordinates})
    snap = layer.choice("nearest_mode", _SNAPS)
    if layer.opset <= 10:
        coordinates, snap = Coordinates.ASYMMETRIC, Snap.FLOOR if min(factors) >= 1 else Snap.CEIL
    op = Resize(
        size=layout.spatial(sizes),
        factors=factors and tuple(factors[axis] for axis in layout.spatial(tuple(range(len(sizes))))),
        interpolation=interpolation,
        coordinates=coordinates,
        cubic_coefficient=layer.attribute("cubic_coeff_a", -0.75),
        layout=layout,
    )
    if interpolation is not Interpolation.CUBIC:
        layer.attribute("exclude_outside", 0)  # the edge's own value is all that the others can reach
    if interpolation is Interpolation.NEAREST:
        op = replace(op, snap=snap)
    elif not is_float(x):  # ONNX Runtime truncates a blend of raw integers
        op = replace(op, snap=Snap.FLOOR if x.type.dtype is DType.UINT8 else Snap.TRUNCATE)
    return layer.add(op, x)


def _sizes_and_factors(layer: Layer, shape: Shape) -> tuple[Shape, tuple[float, ...]]:
    """For every axis. There are no factors if the sizes are given, and mean just what they say."""
    axes = [axis_within(axis, len(shape)) for axis in layer.attribute("axes", tuple(range(len(shape))))]
    lengths, factors = np.array(shape, np.float32), np.ones(len(shape), np.float32)
    common = layer.choice("keep_aspect_ratio_policy", {"stretch": None, "not_larger": np.min, "not_smaller": np.max})
    if not layer.has(3):
        factors[axes] = layer.constant(1 if layer.opset <= 10 else 2)
        return tuple(map(int, lengths * factors)), tuple(factors.tolist())
    if common is None:
        given = dict(zip(axes, layer.integers(3), strict=True))
        return tuple(given.get(axis, length) for axis, length in enumerate(shape)), ()
    factors[axes] = common(np.array(layer.integers(3), np.float32) / lengths[axes])
    return tuple(map(int, lengths * factors + 0.5)), tuple(factors.tolist())


def _keeps_channels(layout: Layout, before: Shape, after: Shape) -> bool:
    return len(before) in (3, 4) and (before[0], layout.channels(before)) == (after[0], layout.channels(after))


@converts("GridSample", f"{MICROSOFT}.GridSample")
def grid_sample(layer: Layer) -> Tensor:
    modes = {"linear": Interpolation.LINEAR, "bilinear": Interpolation.LINEAR, "nearest": Interpolation.NEAREST}
    op = GridSample(
        interpolation=layer.choice("mode", modes),
        outside=layer.choice("padding_mode", {str(each): each for each in Outside}),
        align_corners=bool(layer.attribute("align_corners", 0)),
        layout=Layout.NCHW,
    )
    return layer.add(op, layer.floats(0), layer.floats(1))
