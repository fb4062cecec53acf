/* The product of two Q31 numbers that are not both -1, with ties up. */
AOTC_INLINE int32_t aotc_high_multiply(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}
