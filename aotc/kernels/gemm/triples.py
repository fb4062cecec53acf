"""Three pixels in two 32-bit products, for cores without SIMD.

With `A = a0 + (a2 << 22)` and `B = a1 + (a2 << 11)`, the sums `Sa` of `w * A` and `Sb` of `w * B` hold all three
pixels' sums, however they wrap, as long as each of those fits 21 signed bits:

    sum0 << 11 = Sa << 11
    sum1 << 11 = (Sb << 11) - (Sa - sum0)     Sa - sum0 has the bits of sum2 that overlap sum1
    sum2 << 11 = Sb - sum1

Which pixel is *spread* over both words is a tile's own choice. With a gap of 8 for 11, three words hold four sums of
24 bits in the same way.

A patch whose weights are too heavy for that is cut into chunks, and the sums are taken apart after each.
"""

import numpy as np

from aotc.ir import Array
from aotc.kernels.packing import pad_to_multiple

TRIPLE = 3
SUM_BITS = 21
GAP = 32 - SUM_BITS  # the shift of the spread pixel in B. In A it is twice that.


def chunk_length(matrix: Array, multiple: int) -> int:
    """Of each of the fewest even chunks of the weights `[filter, i]` whose sums fit, for any stored int8 inputs.

    It is a `multiple` of a number under 32. The last chunk may be shorter.
    """
    magnitudes, turns, most = np.abs(matrix), -(-matrix.shape[1] // multiple), (1 << SUM_BITS - 1) // 128
    fewest = max(1, int(magnitudes.sum(axis=1).max()) // most)

    def fits(length: int) -> bool:
        return bool(pad_to_multiple(magnitudes, length, axis=1).reshape(-1, length).sum(axis=1).max() < most)

    return int(next(filter(fits, (multiple * -(-turns // chunks) for chunks in range(fewest, turns + 1)))))
