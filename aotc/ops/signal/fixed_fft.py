"""Fourier transforms in fixed point, with every rounding where KISS FFT has it, as TFLite Micro uses that library.

A complex array has its real and its imaginary parts along its first axis, as int64.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType


def radices(points: int) -> list[int] | None:
    """The factors into which a complex transform is split, outermost first. None if it has a prime beyond 5."""
    found = []
    for radix in (4, 2, 3, 5):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    return found if points == 1 else None


@dataclass(frozen=True)
class Circle:
    """The points on the unit circle by which a transform in one direction multiplies."""

    dtype: DType
    is_inverse: bool

    def roots(self, indices: Array, points: int) -> Array:
        return self._at(-2 * math.pi * index / points for index in indices.ravel().tolist()).reshape(2, *indices.shape)

    def untangling(self, points: int) -> Array:
        """For bins 1 to `points // 2` of a real signal whose pairs of samples are taken as complex points."""
        return self._at(-math.pi * (index / points + 0.5) for index in range(1, points // 2 + 1))

    def _at(self, phases: Iterable[float]) -> Array:
        """The last bit of a phase or of a cosine decides a tie, so numpy's faster functions will not do."""
        signed = [-phase if self.is_inverse else phase for phase in phases]
        exact = np.array([list(map(math.cos, signed)), list(map(math.sin, signed))])
        return np.floor(0.5 + self.dtype.limits[1] * exact).astype(np.int64) if self.dtype.is_integer else exact


class FixedFft:
    """Of real signals along the last axis. Either direction divides by the length, a little in every step."""

    def __init__(self, dtype: DType, is_inverse: bool) -> None:
        self._dtype, self._circle = dtype, Circle(dtype, is_inverse)

    def spectrum(self, samples: Array) -> Array:
        """Of an even number of samples, with each bin's two parts side by side."""
        z = self._transform(_as_complex(samples))
        points = z.shape[-1]
        even, odd = self._untangled(z, points)
        bins, k = np.zeros((*z.shape[:-1], points + 1), np.int64), np.arange(1, points // 2 + 1)
        real, imaginary = self._divided(z[..., 0], 2)
        bins[0, ..., 0], bins[0, ..., points] = real + imaginary, real - imaginary
        bins[..., k] = _halved(even + odd)
        bins[..., points - k] = _halved(_conjugate(even - odd))
        return _as_pairs(bins)

    def samples(self, spectrum: Array) -> Array:
        bins = _as_complex(spectrum)
        points = bins.shape[-1] - 1
        even, odd = self._untangled(bins, points)
        z, k = np.zeros_like(bins[..., :points]), np.arange(1, points // 2 + 1)
        first, last = bins[0, ..., 0], bins[0, ..., points]
        z[..., 0] = self._divided(self._wrapped(np.stack([first + last, first - last])), 2)
        z[..., k] = even + odd
        z[..., points - k] = _conjugate(even - odd)
        return _as_pairs(self._transform(self._wrapped(z)))

    def _untangled(self, z: Array, points: int) -> tuple[Array, Array]:
        """The shares of the even and of the odd samples in bins 1 to `points // 2`."""
        k = np.arange(1, points // 2 + 1)
        low, high = self._divided(z[..., k], 2), self._divided(self._wrapped(_conjugate(z[..., points - k])), 2)
        return low + high, self._rotated(low - high, self._circle.untangling(points))

    def _transform(self, z: Array) -> Array:
        """Decimation in time. The roots of every level are rounded as those of the whole."""
        points = z.shape[-1]

        def transform(z: Array, factors: list[int]) -> Array:
            if not factors:
                return z
            radix, span = factors[0], z.shape[-1] // factors[0]
            parts = self._divided(transform(z.reshape(*z.shape[:-1], span, radix).swapaxes(-1, -2), factors[1:]), radix)
            steps = np.arange(span) * (points // z.shape[-1])
            legs = [
                self._rotated(parts[..., leg, :], self._circle.roots(leg * steps, points)) for leg in range(1, radix)
            ]
            roots = self._circle.roots(np.arange(radix) * (points // radix), points)
            return self._wrapped(np.concatenate(self._butterfly([parts[..., 0, :], *legs], roots), -1))

        return transform(z, radices(points) or [])

    def _butterfly(self, legs: list[Array], roots: Array) -> list[Array]:
        (cosines, sines), times = roots, self._scaled
        if len(legs) == 2:
            return [legs[0] + legs[1], legs[0] - legs[1]]
        a, outer, across = legs[0], legs[1] + legs[-1], legs[1] - legs[-1]
        if len(legs) == 3:
            centre, arm = a - (outer >> 1), _times_i(times(across, sines[1]))
            return [a + outer, centre + arm, centre - arm]
        if len(legs) == 4:
            arm = _times_i(across) * np.sign(sines[1])
            return [a + legs[2] + outer, a - legs[2] + arm, a + legs[2] - outer, a - legs[2] - arm]
        inner, between = legs[2] + legs[3], legs[2] - legs[3]
        near = a + times(outer, cosines[1]) + times(inner, cosines[2])
        far = a + times(outer, cosines[2]) + times(inner, cosines[1])
        near_arm = _times_i(times(across, sines[1]) + times(between, sines[2]))
        far_arm = _times_i(times(across, sines[2]) - times(between, sines[1]))
        return [a + outer + inner, near + near_arm, far + far_arm, far - far_arm, near - near_arm]

    def _wrapped(self, x: Array) -> Array:
        return x.astype(self._dtype.numpy).astype(np.int64)

    def _rounded(self, products: Array) -> Array:
        fraction_bits = 8 * self._dtype.size - 1
        return self._wrapped((products + (1 << fraction_bits - 1)) >> fraction_bits)

    def _scaled(self, z: Array, fraction: int) -> Array:
        return self._rounded(z * fraction)

    def _divided(self, z: Array, divisor: int) -> Array:
        return self._scaled(z, self._dtype.limits[1] // divisor)

    def _rotated(self, z: Array, root: Array) -> Array:
        return self._rounded(z * root[0] + _times_i(z) * root[1])


def _as_complex(pairs: Array) -> Array:
    return np.stack([pairs[..., ::2], pairs[..., 1::2]]).astype(np.int64)


def _as_pairs(z: Array) -> Array:
    return np.moveaxis(z, 0, -1).reshape(*z.shape[1:-1], -1)


def _conjugate(z: Array) -> Array:
    return np.stack([z[0], -z[1]])


def _times_i(z: Array) -> Array:
    return np.stack([-z[1], z[0]])


def _halved(z: Array) -> Array:
    """C adds either type in 32 bits."""
    return z.astype(np.int32) >> 1
