/* Where a tensor's rows are: at a fixed pitch from `base`, or at the offsets from it in a table. */
typedef struct {
    int8_t *base;
    const AOTC_OFFSET *offsets;
    int32_t pitch;
} aotc_rows;
