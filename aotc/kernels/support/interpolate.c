/* Linear interpolation between 513 samples, 128 apart, that span int16. */
AOTC_INLINE int32_t aotc_interpolate(const int16_t *samples, int32_t x)
{
    const int16_t *const below = samples + 256 + (x >> 7);
    return (int16_t)(below[0] + (((int16_t)(below[1] - below[0]) * (x & 127) + 64) >> 7));
}
