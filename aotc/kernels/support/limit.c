/* NaN gives `low`. */
AOTC_INLINE float aotc_limit(float x, float low, float high)
{
    return x > low ? (x < high ? x : high) : low;
}
