/* For x other than 0. */
AOTC_INLINE int aotc_leading_zeros(uint32_t x)
{
#if defined(__GNUC__) && __SIZEOF_INT__ == 4 && (defined(__ARM_FEATURE_CLZ) || defined(__riscv_zbb))
    return __builtin_clz(x);
#else
    int zeros = 0;
    for (int bits = 16; bits; bits >>= 1) {
        if (!(x >> (32 - bits))) x <<= bits, zeros += bits;
    }
    return zeros;
#endif
}
