/* x * mantissa * 2^(exponent - 31), with ties to even. */
AOTC_INLINE int64_t aotc_scale_even(int32_t x, int32_t mantissa, int exponent)
{
    return aotc_shift_to_even((int64_t)x * mantissa, 31 - exponent);
}
