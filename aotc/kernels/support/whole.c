/* The whole number below x (direction -1), above it (1), or nearest with ties to even (0). */
AOTC_INLINE float aotc_whole(float x, int direction)
{
    const float big = x < 0 ? -8388608.0f : 8388608.0f;
    if (!(x > -8388608.0f && x < 8388608.0f)) return x;
    float whole = aotc_rounded(x + big) - big;
    if (direction < 0 ? whole > x : direction > 0 && whole < x) whole += (float)direction;
    return whole == 0 ? x * 0.0f : whole; /* zero keeps the sign of x */
}
