AOTC_INLINE int32_t aotc_max(int32_t a, int32_t b)
{
    return a > b ? a : b;
}
