/* For x other than 0. */
AOTC_INLINE int aotc_leading_zeros(uint32_t x)
{
    int zeros = 0;
    for (int bits = 16; bits; bits >>= 1) {
        if (!(x >> (32 - bits))) x <<= bits, zeros += bits;
    }
    return zeros;
}
