/* The logistic function in Q15, of an argument in units of 1/12288, from its 256 samples in Q16. */
AOTC_INLINE int32_t aotc_logistic_q15(const int16_t *samples, int32_t argument)
{
    const int32_t value = aotc_sampled_logistic(samples, argument, 9, 0x7fff << 10);
    return ((argument < 0 ? (1 << 25) - value - 1 : value) + (1 << 9)) >> 10;
}
