/* Truncates and saturates. NaN gives the least value. */
AOTC_INLINE int32_t aotc_to_int32(float x)
{
    return x >= 2147483648.0f ? INT32_MAX : x > -2147483648.0f ? (int32_t)x : INT32_MIN;
}
