"""Sampling an image between its pixels: resizing, and sampling at run-time coordinates."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np

from aotc.ir import Array, DType, Permutation, Range, Relayout, RowSpans, Shape, TensorType, Value, requires, row_count
from aotc.ops.fixed_point import Multiplier, Rounding
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.rescaling import NARROW, Rescaling, is_narrow, numbers
from aotc.ops.window import Layout


def weight_bits(x: TensorType) -> int:
    """The fraction bits in the weights along one axis: as many as leave a blend within int32."""
    return 24 if x.dtype is DType.FLOAT32 else 30 - 8 * x.dtype.size


def blend_bits(x: TensorType) -> int:
    """The fraction bits that a blend along both axes keeps for requantization."""
    return 28 - 8 * x.dtype.size


class Interpolation(StrEnum):
    NEAREST = "nearest"
    LINEAR = "linear"
    CUBIC = "cubic"


class Coordinates(StrEnum):
    """Where in the input the output's index i lies."""

    HALF_PIXEL = "half_pixel"  # (i + 0.5) / factor - 0.5
    ALIGN_CORNERS = "align_corners"  # i * (input length - 1) / (output length - 1)
    ASYMMETRIC = "asymmetric"  # i / factor
    PYTORCH_HALF_PIXEL = "pytorch_half_pixel"  # as half_pixel, but 0 for an output length of 1


class Snap(StrEnum):
    """How a number becomes whole."""

    EVEN = "even"  # to the nearest, with ties to even
    HALF_UP = "half_up"
    HALF_DOWN = "half_down"
    HALF_AWAY = "half_away"
    FLOOR = "floor"
    CEIL = "ceil"
    TRUNCATE = "truncate"

    def offsets(self, bits: int) -> tuple[int, int]:
        """What to add to a negative number, and to any other, before shifting `bits` off. Not for EVEN."""
        half, most = 1 << (bits - 1), (1 << bits) - 1
        return {
            Snap.HALF_UP: (half, half),
            Snap.HALF_DOWN: (half - 1, half - 1),
            Snap.HALF_AWAY: (half - 1, half),
            Snap.FLOOR: (0, 0),
            Snap.CEIL: (most, most),
            Snap.TRUNCATE: (most, 0),
        }[self]

    def shift_right(self, x: Array, bits: int) -> Array:
        return np.asarray((x + np.where(x < 0, *self.offsets(bits))) >> bits)


@dataclass(frozen=True, eq=False)
class Taps:
    """For each output index along an axis, the input indices that it blends and their weights, which sum to one."""

    indices: Array
    weights: Array

    def blend(self, data: Array, axis: int) -> Array:
        under = np.moveaxis(data, axis, -1)[..., self.indices]
        return np.asarray(np.moveaxis((under * self.weights).sum(-1), -1, axis))


@dataclass(frozen=True, kw_only=True)
class Resampling(Rescaling):
    interpolation: Interpolation = Interpolation.LINEAR
    layout: Layout = Layout.NHWC

    @requires("The input's scale is less than 2**10 times the output's.")
    def _shift_fits(self, *operands: TensorType) -> bool:
        return operands[0].scales.size == 1 and operands[0].scale < 2**10 * self.result_scale(operands[0])

    def multiplier(self, x: TensorType) -> Multiplier:
        """From a blend with `blend_bits` fraction bits to the result."""
        return Multiplier.of(x.scale / self.result_scale(x) / 2 ** blend_bits(x))

    def _requantized(self, blend: Array, x: TensorType) -> Array:
        """From a blend of centered values over two axes."""
        if x.dtype is DType.FLOAT32:
            return np.asarray(blend / 4 ** weight_bits(x))
        return self.stored(self.multiplier(x).apply(blend >> (2 * weight_bits(x) - blend_bits(x)), Rounding.EVEN), x)


@dataclass(frozen=True, kw_only=True)
class Resize(Resampling):
    """Resizes the one or two spatial axes to `size`, repeating the edges where a sample lies outside.

    Coordinates are worked out in float32 from `factors`, which default to the ratios of the lengths. With `tflite` they
    are worked out as there: for linear interpolation, in 10-bit fixed point. `snap` makes whole the coordinate of a
    nearest neighbour, or else the blend of stored values, which is in fixed point. Even snapping blends real
    numbers, and may give them a new scale.
    """

    name = "resize"
    size: Shape
    coordinates: Coordinates = Coordinates.HALF_PIXEL
    snap: Snap = Snap.EVEN
    factors: tuple[float, ...] = ()
    cubic_coefficient: float = -0.75
    tflite: bool = False

    @requires(
        "The input has rank 3 or 4, and each spatial axis has a positive size and, if any has, a positive factor."
    )
    def _covers_axes(self, x: TensorType) -> bool:
        counts = {x.rank - 2, len(self.size), len(self.factors or self.size)}
        return counts in ({1}, {2}) and all(0 < each < np.inf for each in (*self.size, *self.factors))

    @requires("Only a blend with even snapping takes a new scale. A blend needs float32, or 8 or 16 bits.")
    def _can_blend(self, x: TensorType) -> bool:
        if self.interpolation is Interpolation.NEAREST:
            return self.scale is None
        return x.dtype in (*NARROW, DType.FLOAT32) and (self.scale is None or self.snap is Snap.EVEN)

    @requires("uint8 has no negative side, so its blends take half_up or floor in place of half_away or truncate.")
    def _snap_ignores_offset(self, x: TensorType) -> bool:
        blends_uint8 = x.dtype is DType.UINT8 and self.interpolation is not Interpolation.NEAREST
        return not blends_uint8 or self.snap not in (Snap.HALF_AWAY, Snap.TRUNCATE)

    @requires("The cubic coefficient is from -1 to 0.")
    def _overshoot_fits(self, x: TensorType) -> bool:
        return -1 <= self.cubic_coefficient <= 0

    def taps(self, x: TensorType) -> list[Taps]:
        """For each spatial axis."""
        return [self._taps(axis, length, weight_bits(x)) for axis, length in enumerate(self.layout.spatial(x.shape))]

    def infer(self, x: TensorType) -> TensorType:
        return self.result_type(x, self.layout.shape(x.shape[0], self.size, self.layout.channels(x.shape)))

    def evaluate(self, x: Value) -> Array:
        if self.interpolation is Interpolation.NEAREST:
            picked = self.layout.to_nhwc(x.data)
            for axis, taps in enumerate(self.taps(x.type), 1):
                picked = picked.take(taps.indices.ravel(), axis)
            return self.layout.from_nhwc(picked)
        is_real = self.snap is Snap.EVEN or x.type.dtype is DType.FLOAT32
        blend = self.layout.to_nhwc(numbers(x) if is_real else x.data.astype(np.int64))
        for axis, taps in enumerate(self.taps(x.type), 1):
            blend = taps.blend(blend, axis)
        blend = self.layout.from_nhwc(blend) * (1 << weight_bits(x.type) * (2 - len(self.size)))
        if is_real:
            return self._requantized(blend, x.type)
        return np.asarray(np.clip(self.snap.shift_right(blend, 2 * weight_bits(x.type)), *x.type.dtype.limits))

    def is_exact(self, x: TensorType) -> bool:
        return x.dtype is not DType.FLOAT32 or self.interpolation is Interpolation.NEAREST

    def rounding_error(self, x: Value) -> Array:
        total, terms = self.layout.to_nhwc(magnitudes(x).data), 1
        for axis, taps in enumerate(self.taps(x.type), 1):
            total = Taps(taps.indices, np.abs(taps.weights) / 2 ** weight_bits(x.type)).blend(total, axis)
            terms *= taps.indices.shape[1]
        return sum_error(self.layout.from_nhwc(total), terms + 2)

    def rows_needed(self, x: TensorType) -> tuple[RowSpans, ...] | None:
        if self.layout is not Layout.NHWC:
            return None
        rows, images = self.taps(x)[0].indices, np.arange(x.shape[0])[:, None] * x.shape[1]
        return (RowSpans((images + rows.min(1)).ravel(), (images + rows.max(1) + 1).ravel()),)

    def along_one_row(self, x: TensorType) -> Self | None:
        if x.rank != 3 or self.layout is not Layout.NHWC or not self.is_exact(x):
            return None
        return replace(self, size=(1, *self.size), factors=self.factors and (1.0, *self.factors))

    def value_range(self, x: Range) -> Range | None:
        stays_inside = self.interpolation is not Interpolation.CUBIC and self.scale is None
        return Range.between(self.infer(x.type), x.low, x.high) if stays_inside and self.layout is Layout.NHWC else None

    def relayout(self, permutation: Permutation, x: TensorType) -> Relayout | None:
        layout = self.layout.after(permutation)
        return Relayout(replace(self, layout=layout), (permutation,), (permutation,)) if layout else None

    def _taps(self, axis: int, length: int, bits: int) -> Taps:
        places = self._tflite_places(axis, length) if self.tflite else self._places(axis, length)
        below = np.floor(places)
        t = (places - below)[:, None]
        if self.interpolation is Interpolation.NEAREST:
            if self.snap in (Snap.HALF_UP, Snap.HALF_DOWN) and not self.tflite:  # as ONNX Runtime finds ties
                places = np.where(np.abs(t.ravel() - 0.5) < 1e-6, below + 0.5, places)
            in_q30 = (places * 2**30).astype(np.int64)
            below = np.rint(places) if self.snap is Snap.EVEN else self.snap.shift_right(in_q30, 30)
            offsets, weights = np.arange(1), np.ones_like(t)
        elif self.interpolation is Interpolation.LINEAR:
            offsets, weights = np.arange(2), np.hstack([1 - t, t])
        else:
            offsets, a = np.arange(-1, 3), self.cubic_coefficient
            d = np.abs(t - offsets)
            weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
        # Rounding the running sum keeps the total at exactly one.
        whole = np.diff(np.rint(np.cumsum(weights, 1) * 2**bits), prepend=0).astype(np.int64)
        return Taps(np.clip(below.astype(np.int64)[:, None] + offsets, 0, length - 1), whole)

    def _places(self, axis: int, length: int) -> Array:
        size = self.size[axis]
        index = np.arange(size, dtype=np.float32)
        factor = np.float32(self.factors[axis] if self.factors else np.float32(size) / np.float32(length))
        places: Array
        if self.coordinates is Coordinates.ALIGN_CORNERS:
            places = index * (length - 1) / max(size - 1, 1)
        elif self.coordinates is Coordinates.ASYMMETRIC or (size, self.coordinates) == (1, "pytorch_half_pixel"):
            places = index / factor
        else:
            places = (index + 0.5) / factor - 0.5
        return np.asarray(np.clip(places, -4, length + 4), np.float64)

    def _tflite_places(self, axis: int, length: int) -> Array:
        size = self.size[axis]
        aligns = self.coordinates is Coordinates.ALIGN_CORNERS and size > 1
        half = 0.5 if self.coordinates is Coordinates.HALF_PIXEL else 0.0
        span, steps = length - aligns, size - aligns
        if self.interpolation is Interpolation.NEAREST:
            places = (np.arange(size, dtype=np.float32) + half) * (np.float32(span) / np.float32(steps))
            return np.asarray(places, np.float64) - half
        step = ((span << 10) + steps // 2) // steps
        return np.asarray((np.arange(size) * step + int(step * half)) / 1024 - half)


class Outside(StrEnum):
    """What lies beyond an image."""

    ZEROS = "zeros"
    BORDER = "border"
    REFLECTION = "reflection"


@dataclass(frozen=True, kw_only=True)
class GridSample(Resampling):
    """Samples an image at `grid[n, i, j] = (x, y)`, where -1 and 1 are its edges, or its corner pixels' centres.

    Coordinates are worked out in float32, and the blend in fixed point. They are limited to
    65,536 pixels either way, and NaN counts as the least. The grid has the same layout whatever the image's.
    """

    name = "grid_sample"
    outside: Outside = Outside.ZEROS
    align_corners: bool = False

    @requires("The image has rank 4, float32 or 8 or 16 bits and one scale, and is under 16,384 pixels high and wide.")
    def _is_image(self, x: TensorType, grid: TensorType) -> bool:
        is_real = is_narrow(x) or x.dtype is DType.FLOAT32
        return x.rank == 4 and is_real and max(self.layout.spatial(x.shape)) < 2**14

    @requires("The grid is float32 [batch, height, width, 2], and the interpolation is nearest or linear.")
    def _is_grid(self, x: TensorType, grid: TensorType) -> bool:
        fits = grid.dtype is DType.FLOAT32 and grid.rank == 4 and grid.shape[::3] == (x.shape[0], 2)
        return fits and self.interpolation is not Interpolation.CUBIC

    def infer(self, x: TensorType, grid: TensorType) -> TensorType:
        return self.result_type(x, self.layout.shape(x.shape[0], grid.shape[1:3], self.layout.channels(x.shape)))

    def evaluate(self, x: Value, grid: Value) -> Array:
        image = self.layout.to_nhwc(numbers(x))
        batch = np.arange(len(image))[:, None, None]
        one = 1 << weight_bits(x.type)
        rows, columns = (self._taps(grid.data[..., 2 - axis], image.shape[axis], one) for axis in (1, 2))
        blend = sum(image[batch, i, j] * (v * u)[..., None] for i, v in rows for j, u in columns)
        return self._requantized(self.layout.from_nhwc(np.asarray(blend)), x.type)

    def is_exact(self, x: TensorType, grid: TensorType) -> bool:
        return x.dtype is not DType.FLOAT32

    def rounding_error(self, x: Value, grid: Value) -> Array:
        return sum_error(self.evaluate(magnitudes(x), grid), 4)

    def rows_needed(self, x: TensorType, grid: TensorType) -> tuple[RowSpans, ...] | None:
        rows = row_count(grid.shape)
        return (RowSpans.every(rows, row_count(x.shape)), RowSpans.same(rows)) if self.layout is Layout.NHWC else None

    def relayout(self, permutation: Permutation, x: TensorType, grid: TensorType) -> Relayout | None:
        layout = self.layout.after(permutation)
        return Relayout(replace(self, layout=layout), (permutation, None), (permutation,)) if layout else None

    def _taps(self, coordinates: Array, length: int, one: int) -> list[tuple[Array, Array]]:
        """The two indices that each coordinate lies between, each with its weight."""
        places = (
            (coordinates + 1) * 0.5 * (length - 1) if self.align_corners else ((coordinates + 1) * length - 1) * 0.5
        )
        places = np.clip(np.nan_to_num(places, nan=-np.inf), -65536, 65536)
        places = np.rint(places) if self.interpolation is Interpolation.NEAREST else places
        index, fraction = np.floor(places).astype(np.int64), ((places - np.floor(places)) * one).astype(np.int64)
        taps = [(index, one - fraction), (index + 1, fraction)]
        if self.outside is Outside.REFLECTION:
            period = max(2 * (length - self.align_corners), 1)
            taps = [(np.minimum(i % period, period - (not self.align_corners) - i % period), w) for i, w in taps]
        if self.outside is Outside.ZEROS:
            taps = [(i, np.where((i >= 0) & (i < length), w, 0)) for i, w in taps]
        return [(np.clip(i, 0, length - 1), w) for i, w in taps]
