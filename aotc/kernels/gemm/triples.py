"""Three pixels in two 32-bit products, for cores without SIMD.

With `A = a0 + (a1 << 21)` and `B = a2 + (a1 << 10)`, the sums `Sa` of `w * A` and `Sb` of `w * B` hold all three
pixels' sums, however they wrap, as long as each of those fits 21 signed bits:

    sum0 = the low 21 bits of Sa
    sum2 = the low 21 bits of Sb - ((Sa - sum0) >>> 11)     Sa - sum0 has the bits of sum1 that overlap sum2
    sum1 = (Sb - sum2) >> 10

A patch whose weights are too heavy for that is cut into chunks, and the sums are taken apart after each.
"""

import numpy as np

from aotc.ir import Array
from aotc.kernels.packing import pad_to_multiple

TRIPLE = 3
SUM_BITS = 21
MIDDLE_SHIFT = 10  # of the middle pixel in B. In A it is SUM_BITS.


def chunk_length(matrix: Array, multiple: int) -> int:
    """Of each of the fewest even chunks of the weights `[filter, i]` whose sums fit, for any stored int8 inputs.

    It is a `multiple` of a number under 32. The last chunk may be shorter.
    """
    magnitudes, turns, most = np.abs(matrix), -(-matrix.shape[1] // multiple), (1 << SUM_BITS - 1) // 128
    fewest = max(1, int(magnitudes.sum(axis=1).max()) // most)

    def fits(length: int) -> bool:
        return bool(pad_to_multiple(magnitudes, length, axis=1).reshape(-1, length).sum(axis=1).max() < most)

    return int(next(filter(fits, (multiple * -(-turns // chunks) for chunks in range(fewest, turns + 1)))))
