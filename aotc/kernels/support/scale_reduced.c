/* x * mantissa * 2^(exponent - 31), with the mantissa rounded to 15 bits and ties up. */
AOTC_INLINE int32_t aotc_scale_reduced(int64_t x, int32_t mantissa, int exponent)
{
    const uint64_t reduced = (uint64_t)aotc_min(((mantissa >> 15) + 1) >> 1, 0x7fff);
    return (int32_t)((int64_t)((uint64_t)x * reduced + ((uint64_t)1 << (14 - exponent))) >> (15 - exponent));
}
