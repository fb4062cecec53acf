/* The mantissa and the exponent of 1 / sqrt(x), by five Newton steps in Q28. 0 counts as 1. */
AOTC_INLINE int32_t aotc_inverse_sqrt(int32_t x, int32_t *exponent)
{
    *exponent = 0;
    if (x <= 1) return INT32_MAX;
    const int pairs = (aotc_leading_zeros((uint32_t)x) - 1) / 2 - 1;
    const int32_t half = (((pairs < 0 ? x >> 2 : x << 2 * pairs) >> 1) + 1) >> 1;
    int32_t estimate = 1 << 28;
    for (int step = 0; step < 5; step++) {
        const int32_t cube = aotc_widen(aotc_high_multiply(aotc_high_multiply(estimate, estimate), estimate), 6);
        estimate = aotc_widen(aotc_high_multiply(3 << 27, estimate) - aotc_high_multiply(half, cube), 3);
    }
    *exponent = aotc_min(pairs - 11, 0);
    return aotc_high_multiply(estimate, 1518500250) << aotc_max(pairs - 11, 0); /* the square root of 1/2 */
}
