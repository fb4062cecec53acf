/* The last of `count` straight pieces that starts at or before x. Values and slopes have 14 fraction bits. */
AOTC_INLINE int32_t aotc_along_pieces(const int16_t *starts, const int32_t *lines, int32_t count, int32_t x)
{
    int32_t piece = 0;
    while (count > 1) {
        const int32_t half = count >> 1;
        if (starts[piece + half] <= x) {
            piece += half;
        }
        count -= half;
    }
    return (lines[2 * piece] + lines[2 * piece + 1] * (x - starts[piece])) >> 14;
}
