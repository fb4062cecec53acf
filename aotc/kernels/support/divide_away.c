/* x / divisor, with ties away from zero. */
AOTC_INLINE int32_t aotc_divide_away(int32_t x, int32_t divisor)
{
    return (x < 0 ? x - divisor / 2 : x + divisor / 2) / divisor;
}
