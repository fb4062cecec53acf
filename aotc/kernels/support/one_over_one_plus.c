/* 1 / (1 + x) in Q31 for 0 <= x < 1, by three Newton steps on half the denominator in Q29. */
AOTC_INLINE int32_t aotc_one_over_one_plus(int32_t x)
{
    const int32_t half = (x >> 1) + 0x40000000;
    int32_t estimate = 1515870810 + aotc_high_multiply(half, -1010580540); /* 48/17 - 32/17 * half */
    for (int step = 0; step < 3; step++)
        estimate += 4 * aotc_high_multiply(estimate, 0x20000000 - aotc_high_multiply(half, estimate));
    return estimate >= 0x40000000 ? INT32_MAX : 2 * estimate;
}
