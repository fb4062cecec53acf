"""Numbers and arrays as C source that gives exactly the same bits."""

import math

import numpy as np

from aotc.ir import Array

# Text in cells of 8 bytes, which are padded with zeros. Those of bytes are indexed by the value itself.
_BYTE_CELLS = np.array([f" {value}," for value in (*range(256), *range(-128, 0))], "S8").view(np.uint64)
_NEW_LINE_CELL = np.array(["\n   "], "S8").view(np.uint64)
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
    step = _PER_LINE[array.itemsize]
    if array.itemsize == 1:
        return _byte_lines(array.ravel(), step)
    words = list(map(str if array.itemsize == 2 else literal, array.ravel().tolist()))
    return "\n".join(f"    {', '.join(words[start : start + step])}," for start in range(0, len(words), step))


def _byte_lines(values: Array, step: int) -> str:
    """There may be millions, so none becomes a Python object."""
    lines = np.pad(_BYTE_CELLS.take(values), (0, -len(values) % step)).reshape(-1, step)
    cells = np.hstack([np.full((len(lines), 1), _NEW_LINE_CELL), lines])
    return cells.tobytes().translate(None, b"\0")[1:].decode()
