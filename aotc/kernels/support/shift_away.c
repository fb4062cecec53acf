/* x / 2^bits, with ties away from zero, for 0 to 31 bits. */
AOTC_INLINE int32_t aotc_shift_away(int32_t x, int bits)
{
    const int32_t mask = (int32_t)(((uint32_t)1 << bits) - 1);
    return (x >> bits) + ((x & mask) > (mask >> 1) + (x < 0));
}
