/* x / 2^bits, with ties to even, for 1 to 62 bits and |x| <= 2^62. */
AOTC_INLINE int64_t aotc_shift_to_even(int64_t x, int bits)
{
    return (x + ((int64_t)1 << (bits - 1)) - 1 + ((x >> bits) & 1)) >> bits;
}
