/* a / b times a multiplier, through a fixed-point reciprocal of b. Dividing by 0 gives more than 16 bits hold. */
AOTC_INLINE int32_t aotc_quotient(int32_t a, int32_t b, int32_t mantissa, int exponent, int rounds_to_even)
{
    if (a == 0 || b == 0) return ((a > 0) - (a < 0)) * (1 << 17);
    if (b < 0) a = -a, b = -b;
    const int zeros = aotc_leading_zeros((uint32_t)b), headroom = aotc_leading_zeros(2 * (uint32_t)(a < 0 ? ~a : a) + 1);
    const int32_t reciprocal = aotc_one_over_one_plus((int32_t)(((uint32_t)b << zeros) & INT32_MAX));
    const int32_t quotient = aotc_high_multiply((int32_t)((uint32_t)a << headroom), reciprocal);
    exponent -= 31 - zeros + headroom;
    if (exponent < -31) return 0;
    if (rounds_to_even) return (int32_t)aotc_scale_even(quotient, mantissa, exponent);
    return aotc_scale_double(quotient, mantissa, exponent);
}
