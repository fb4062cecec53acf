/* Of the 64-bit product. */
AOTC_INLINE int32_t aotc_upper_word(int32_t a, int32_t b)
{
#if defined(__thumb__) && !defined(__thumb2__)
    /* There is no long multiplication. */
    const int32_t a_high = a >> 16, a_low = a & 0xffff, b_high = b >> 16, b_low = b & 0xffff;
    const int32_t first = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    return a_high * b_high + (first >> 16) + ((a_low * b_high + (first & 0xffff)) >> 16);
#else
    return (int32_t)((int64_t)a * b >> 32);
#endif
}
