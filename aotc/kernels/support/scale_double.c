/* x * mantissa * 2^(exponent - 31), rounded twice. */
AOTC_INLINE int32_t aotc_scale_double(int32_t x, int32_t mantissa, int exponent)
{
    if (exponent >= 0) return aotc_high_multiply((int32_t)((uint32_t)x << exponent), mantissa);
    return aotc_shift_away(aotc_high_multiply(x, mantissa), -exponent);
}
