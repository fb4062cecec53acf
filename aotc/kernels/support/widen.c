/* x * 2^bits, saturating. */
AOTC_INLINE int32_t aotc_widen(int32_t x, int bits)
{
    return x > INT32_MAX >> bits ? INT32_MAX : x < INT32_MIN >> bits ? INT32_MIN : (int32_t)((uint32_t)x << bits);
}
