/* The intersection over union of two boxes, given by their corners. One with no area overlaps nothing. */
AOTC_INLINE float aotc_overlap(const float *a, const float *b)
{
    const float a_area = aotc_rounded((a[2] - a[0]) * (a[3] - a[1]));
    const float b_area = aotc_rounded((b[2] - b[0]) * (b[3] - b[1]));
    const float height = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    const float width = (a[3] < b[3] ? a[3] : b[3]) - (a[1] > b[1] ? a[1] : b[1]);
    if (!(a_area > 0 && b_area > 0 && height > 0 && width > 0)) return 0;
    const float common = aotc_rounded(height * width);
    return common / (a_area + b_area - common);
}
