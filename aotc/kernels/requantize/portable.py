"""The epilogue of the portable matrix and depthwise kernels. `portable.j2` has its C."""

from typing import Any

import numpy as np

from aotc.kernels.requantize.ladder import Datapath, first_exact
from aotc.kernels.requantize.rungs import Rung
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding

_UPPER_WORD = Datapath(least_shift=2)


def epilogue_name(stairs: Staircase) -> str:
    """The upper word of one product will do if every multiplier is under a quarter, and no tie must go to even."""
    ladder = {}
    if stairs.rounding is Rounding.DOUBLE:
        ladder[Rung.DOUBLE] = _UPPER_WORD
    elif stairs.rounding is Rounding.EVEN and stairs.dtype.size == 1:
        ladder[Rung.ONCE] = _UPPER_WORD
    found = first_exact(stairs, ladder)
    return "quick" if found and not found.left.any() else str(stairs.rounding)


def epilogue_parameters(stairs: Staircase) -> dict[str, Any]:
    channels = slice(1) if stairs.is_per_tensor else slice(None)
    return {
        "mantissas": stairs.mantissa[channels].astype(np.int32),
        "exponents": np.where(stairs.mantissa == 0, -2, stairs.exponent)[channels].astype(np.int8),
        "channel_mask": 0 if stairs.is_per_tensor else -1,
        "nudge": 1 << 30 if stairs.rounding is Rounding.DOUBLE else 0,
        "zero_point": stairs.zero_point,
        "low": stairs.low,
        "high": stairs.high,
    }
