/* x * scale, for |x| < 256 and a scale from 2^-100 to 2^100. With no FPU, one integer product is far quicker. */
AOTC_INLINE float aotc_dequantize_byte(int32_t x, float scale)
{
#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen))
    uint32_t bits;
    if (x == 0) return 0;
    AOTC_MEMCPY(&bits, &scale, 4);
    uint32_t product = ((bits & 0x7fffff) + 0x800000) * (uint32_t)(x < 0 ? -x : x), exponent = (bits >> 23) + 7;
    while (product <= INT32_MAX) product <<= 1, exponent--;
    bits = ((uint32_t)x & 0x80000000u) + (exponent << 23) + (product >> 8);
    bits += (product & 255) + (bits & 1) > 128;
    AOTC_MEMCPY(&scale, &bits, 4);
    return scale;
#else
    return (float)x * scale;
#endif
}
