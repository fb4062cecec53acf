/* From an address that is aligned to 4 bytes. */
AOTC_INLINE uint32_t aotc_load_word(const void *address)
{
    uint32_t word;
#if defined(__GNUC__)
    address = __builtin_assume_aligned(address, 4);
#endif
    AOTC_MEMCPY(&word, address, 4);
    return word;
}
