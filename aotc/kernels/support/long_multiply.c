AOTC_INLINE int64_t aotc_long_multiply(int32_t a, int32_t b)
{
#if defined(__thumb__) && !defined(__thumb2__)
    /* The library's takes twice as long. */
    return (int64_t)((uint64_t)aotc_upper_word(a, b) << 32 | (uint32_t)a * (uint32_t)b);
#else
    return (int64_t)a * b;
#endif
}
