/* Keeps a product from being fused with the addition after it, whatever the compiler's flags. */
AOTC_INLINE float aotc_rounded(float x)
{
    volatile float stored = x;
    return stored;
}
