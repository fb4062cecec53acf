"""A state's initial value takes only as much flash as it has variety. That of a window is one row, over and over."""

import math
from collections.abc import Callable

import numpy as np

from aotc.ir import Array


def reset_lines(offset: int, initial: Array, store: Callable[[Array], str]) -> list[str]:
    """The C that writes it at an offset in the state. `store` puts bytes in flash, and gives their name."""
    contents, to = np.frombuffer(initial.tobytes(), np.uint8), f"state + {offset}"
    counts = {math.prod(initial.shape[:axis]) for axis in range(max(initial.ndim, 1))}
    patterns = min((_periods(contents.reshape(count, -1)) for count in sorted(counts)), key=np.size)
    (count, period), length = patterns.shape, contents.size // len(patterns)
    if patterns.size == 1:
        return [f"AOTC_MEMSET({to}, {contents[0]}, {length});"]
    if period == length:
        return [f"AOTC_MEMCPY({to}, {store(patterns)}, {contents.size});"]
    along = f"for (int i = 0; i < {length}; i += {period})"
    if count == 1:
        return [f"{along} AOTC_MEMCPY({to} + i, {store(patterns)}, {period});"]
    copy = f"AOTC_MEMCPY({to} + part * {length} + i, {store(patterns)} + part * {period}, {period});"
    return [f"for (int part = 0; part < {count}; part++)", f"    {along} {copy}"]


def _periods(parts: Array) -> Array:
    """The fewest columns that give all by repeating."""
    columns = parts.T.tobytes()
    return parts[:, : math.lcm((columns * 2).index(columns, 1), len(parts)) // len(parts)]
