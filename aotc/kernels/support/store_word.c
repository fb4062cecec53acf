/* To an address that is aligned to 4 bytes. */
AOTC_INLINE void aotc_store_word(void *address, uint32_t word)
{
#if defined(__GNUC__)
    address = __builtin_assume_aligned(address, 4);
#endif
    AOTC_MEMCPY(address, &word, 4);
}
