/* tanh in Q15, of an argument in units of 1/12288, from the 256 samples of the logistic function in Q16. */
AOTC_INLINE int32_t aotc_tanh_q15(const int16_t *samples, int32_t argument)
{
    const int32_t value = aotc_sampled_logistic(samples, argument, 8, 0xffff << 8) - (1 << 23);
    return ((argument < 0 ? -value - 1 : value) + (1 << 7)) >> 8;
}
