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

SUM_BITS = 21
MIDDLE_SHIFT = 10  # of the middle pixel in B. In A it is SUM_BITS.


def into_chunks(matrix: Array, multiple: int) -> Array:
    """int8 weights `[filter, i]` as `[filter, chunk, i]`, padded with zeros to the fewest equal chunks that are safe.

    The inputs are stored int8 values. A chunk is a `multiple` long, which must be under 64.
    """
    count = max(1, int(np.abs(matrix).sum(axis=1).max()) * 128 >> SUM_BITS - 1)
    while True:
        chunks = pad_to_multiple(matrix, count * multiple, axis=1).reshape(len(matrix), count, -1)
        if np.abs(chunks).sum(axis=2).max() * 128 < 1 << SUM_BITS - 1:
            return chunks
        count += 1
