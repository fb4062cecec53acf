"""Bounds on the rounding errors of float32 arithmetic, from which operators make their `rounding_error`."""

import numpy as np

from aotc.ir import Array, Value

ROUNDOFF = 2.0**-24  # the greatest relative error of one operation
LIBM_ERROR = 2.0**-15  # that allowed to a function of the C library. Some are hundreds of roundings off.
LEAST_NORMAL = 2.0**-126  # anything less may be flushed to zero, as Helium does
_GREATEST = float(np.finfo(np.float32).max)


def magnitudes(x: Value) -> Value:
    """Each raised so far that its rounding error covers its being flushed to zero."""
    return Value(x.type, np.abs(x.data.astype(np.float64)) + LEAST_NORMAL / ROUNDOFF)


def sum_error(total_magnitude: Array, terms: int) -> Array:
    """Of a sum of products in any order, fused or not, from the sum of their magnitudes.

    No term meets more than `terms` roundings on its way into the sum (Higham, Accuracy and Stability of Numerical
    Algorithms, section 3.1). A few more are for the reference's own, and for a factor. A sum that may overflow on the
    way has no bound.
    """
    roundings = terms + 4
    error = np.expm1(roundings * ROUNDOFF) * total_magnitude + 2 * roundings * LEAST_NORMAL
    return np.where(total_magnitude + error < _GREATEST, error, np.nan)


def libm_error(result: Array) -> Array:
    """An infinity or a NaN has to be just that."""
    return np.where(np.isfinite(result), LIBM_ERROR * np.abs(result.astype(np.float64)) + LEAST_NORMAL, 0)
