/* Interpolates unsigned samples 2^bits apart at the argument's magnitude, keeping those bits. */
AOTC_INLINE int32_t aotc_sampled_logistic(const int16_t *samples, int32_t argument, int bits, int32_t past_the_end)
{
    const int32_t magnitude = argument < 0 ? -argument : argument, index = magnitude >> bits;
    if (index > 254) return past_the_end;
    const int32_t low = (uint16_t)samples[index], high = (uint16_t)samples[index + 1];
    return (low << bits) + (magnitude & ((1 << bits) - 1)) * (high - low);
}
