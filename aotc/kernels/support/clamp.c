AOTC_INLINE int32_t aotc_clamp(int32_t x, int32_t low, int32_t high)
{
#if defined(__GNUC__)
    /* Compilers miss that these bounds only saturate, once a loop is unrolled. */
    if (__builtin_constant_p(low) && __builtin_constant_p(high) && low == INT8_MIN && high == INT8_MAX) {
#if defined(__ARM_FEATURE_SAT)
        return (int32_t)__builtin_arm_ssat(x, 8);
#else
        return __builtin_expect((int8_t)x == x, 1) ? x : INT8_MAX ^ -(x < 0);
#endif
    }
    if (__builtin_constant_p(low) && __builtin_constant_p(high) && low == INT16_MIN && high == INT16_MAX) {
#if defined(__ARM_FEATURE_SAT)
        return (int32_t)__builtin_arm_ssat(x, 16);
#else
        return __builtin_expect((int16_t)x == x, 1) ? x : INT16_MAX ^ -(x < 0);
#endif
    }
#endif
    return x < low ? low : x > high ? high : x;
}
