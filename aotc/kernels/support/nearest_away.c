/* The nearest integer, with ties away from zero, for |x| < 2^30. */
AOTC_INLINE int32_t aotc_nearest_away(float x)
{
    const int32_t halves = (int32_t)(x + x);
    return (halves + (halves > 0)) >> 1;
}
