/* mantissa * 2^30 / total, for a total from 2^30 up to 2^45, without the library's large 64-bit division.
 * Two divisions by a little more than the total's top 16 bits leave the quotient at most 4 short. */
AOTC_INLINE int32_t aotc_share_gain(int32_t mantissa, uint64_t total)
{
    const uint32_t top = (uint32_t)(total >> 15);
    const int shift = 16 - aotc_leading_zeros(top);
    const uint32_t divisor = (top >> shift) + 1;
    uint32_t gain = 2 * (uint32_t)mantissa / divisor << (14 - shift);
    uint64_t rest = ((uint64_t)mantissa << 30) - gain * total;
    const uint32_t part = (uint32_t)(rest >> 15 >> shift) / divisor;
    for (gain += part, rest -= part * total; rest >= total; rest -= total) gain++;
    return (int32_t)gain;
}
