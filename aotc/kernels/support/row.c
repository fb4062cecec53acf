AOTC_INLINE void *aotc_row(const aotc_rows *tensor, int y)
{
    return tensor->base + (tensor->offsets ? (int32_t)tensor->offsets[y] : y * tensor->pitch);
}
