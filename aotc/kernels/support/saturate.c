AOTC_INLINE int32_t aotc_saturate(int64_t x)
{
    return x == (int32_t)x ? (int32_t)x : x < 0 ? INT32_MIN : INT32_MAX;
}
