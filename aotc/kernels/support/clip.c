/* NaN stays NaN. */
AOTC_INLINE float aotc_clip(float x, float low, float high)
{
    return x < low ? low : x > high ? high : x;
}
