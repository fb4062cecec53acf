/* The product of two Q31 numbers that are not both -1, with ties up. */
#if defined(__thumb__) && !defined(__thumb2__)
/* There is no long multiplication, and products of halves take a third of the time of the library's. */
AOTC_KERNEL int32_t aotc_high_multiply(int32_t a, int32_t b)
{
    const int32_t a_high = a >> 16, a_low = a & 0xffff, b_high = b >> 16, b_low = b & 0xffff;
    const int32_t first = a_high * b_low + (int32_t)((uint32_t)a_low * (uint32_t)b_low >> 16);
    const int32_t second = a_low * b_high + (first & 0x7fff) + 0x4000;
    return (int32_t)(2 * (uint32_t)(a_high * b_high) + (uint32_t)((first >> 15) + (second >> 15)));
}
#else
AOTC_INLINE int32_t aotc_high_multiply(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}
#endif
