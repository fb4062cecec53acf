"""Resizes and grid samples."""

import numpy as np

from aotc.frontend.composing.movement import gathered
from aotc.frontend.pt2.layer import Layer, converts
from aotc.ir import DType, Shape, Tensor
from aotc.ops.resample import Coordinates, GridSample, Interpolation, Outside, Resize, Snap
from aotc.ops.window import Layout

_INTERPOLATIONS = {
    **{
        f"{name}{rank}d": Interpolation.NEAREST
        for name in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in (1, 2)
    },
    "upsample_linear1d": Interpolation.LINEAR,
    "upsample_bilinear2d": Interpolation.LINEAR,
    "upsample_bicubic2d": Interpolation.CUBIC,
}


@converts(*_INTERPOLATIONS)
def upsample(
    layer: Layer,
    x: Tensor,
    *,
    output_size: Shape | None = None,
    align_corners: bool = False,
    scale_factors: tuple[float, ...] | None = None,
    scales: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Tensor:
    factors = scale_factors or tuple(filter(None, (scales, scales_h, scales_w)))
    size = output_size or tuple(int(length * factor) for length, factor in zip(x.shape[2:], factors, strict=True))
    interpolation = _INTERPOLATIONS[layer.operator]
    if interpolation is Interpolation.NEAREST:
        return _nearest(layer, x, size, factors)
    coordinates = Coordinates.ALIGN_CORNERS if align_corners else Coordinates.HALF_PIXEL
    factors = () if align_corners else factors
    op = Resize(size=size, factors=factors, interpolation=interpolation, coordinates=coordinates, layout=Layout.NCHW)
    return layer.add(op, x)


def _nearest(layer: Layer, x: Tensor, size: Shape, factors: tuple[float, ...]) -> Tensor:
    """PyTorch's coordinates round in their own way, so all but whole factors take a table."""
    spatial, centre = x.shape[2:], np.float32(0.5 * ("exact" in layer.operator))
    layer.builder.allow_constant(sum(size), 4)
    ratios = [1 / each for each in factors] or [old / new for old, new in zip(spatial, size, strict=True)]
    sources = [
        np.minimum((np.arange(new, dtype=np.float32) + centre) * np.float32(ratio), old - 1).astype(np.int32)
        for old, new, ratio in zip(spatial, size, ratios, strict=True)
    ]
    if all(
        np.array_equal(each, np.arange(old).repeat(len(each) // old))
        for old, each in zip(spatial, sources, strict=True)
    ):
        return layer.add(
            Resize(
                size=size,
                interpolation=Interpolation.NEAREST,
                coordinates=Coordinates.ASYMMETRIC,
                snap=Snap.FLOOR,
                layout=Layout.NCHW,
            ),
            x,
        )
    for axis, indices in enumerate(sources, 2):
        x = gathered(layer, x, layer.tensor(indices, DType.INT32), axis)
    return x


@converts("grid_sampler", "grid_sampler_2d")
def grid_sample(
    layer: Layer, x: Tensor, *, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    op = GridSample(
        interpolation=(Interpolation.LINEAR, Interpolation.NEAREST, Interpolation.CUBIC)[interpolation_mode],
        outside=(Outside.ZEROS, Outside.BORDER, Outside.REFLECTION)[padding_mode],
        align_corners=align_corners,
        layout=Layout.NCHW,
    )
    return layer.add(op, x, grid)
