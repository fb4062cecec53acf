"""Numbers and arrays as C source that gives exactly the same bits."""

import math

import numpy as np

from aotc.ir import Array

_BYTE_TEXT = [str(value) for value in (*range(256), *range(-128, 0))]  # indexed by the value itself
_PER_LINE = {1: 24, 2: 16, 4: 8, 8: 4}


def literal(value: float) -> str:
    if isinstance(value, int | np.integer | np.bool_):
        # The most negative number is the negation of one that does not fit its type.
        return f"({value + 1} - 1)" if value in (-(2**31), -(2**63)) else f"{int(value)}{'u' * (int(value) >= 2**63)}"
    if math.isnan(value):
        return "(0.0f / 0.0f)"
    return f"({math.copysign(1, value)}f / 0.0f)" if math.isinf(value) else f"{_shortest(np.float32(value))}f"


def _shortest(value: np.float32) -> str:
    """Not `str`, whose choice of notation depends on numpy's version and print options."""
    if value == 0 or 1e-4 <= abs(float(value)) < 1e6:
        return np.format_float_positional(value, trim="0")
    return np.format_float_scientific(value, trim="-")


def array_lines(array: Array) -> str:
    values, step = array.ravel().tolist(), _PER_LINE[array.itemsize]
    words = list(map(_BYTE_TEXT.__getitem__ if array.itemsize == 1 else literal, values))
    return "\n".join(f"    {', '.join(words[start : start + step])}," for start in range(0, len(words), step))
