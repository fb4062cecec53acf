/* The nearest integer, with ties to even, for |x| < 2^22: the sum has no bits left for a fraction. */
AOTC_INLINE int32_t aotc_nearest_even(float x)
{
    return (int32_t)aotc_rounded(x + 12582912.0f) - 12582912;
}
