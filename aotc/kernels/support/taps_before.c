/* Of `size` taps, `dilation` apart from `start` on, how many come before `limit`. */
AOTC_INLINE int aotc_taps_before(int limit, int start, int size, int dilation)
{
    if (start + (size - 1) * dilation < limit) return size;
    return start >= limit ? 0 : (limit - start + dilation - 1) / dilation;
}
