/* For addresses that are aligned to 4 bytes. Small C libraries' memcpy goes a byte at a time. */
AOTC_INLINE void aotc_copy_words(void *to, const void *from, int words)
{
    uint8_t *out = to;
    const uint8_t *in = from;
    for (const uint8_t *const end = in + words / 4 * 16; in != end; in += 16, out += 16) {
        aotc_store_word(out, aotc_load_word(in)), aotc_store_word(out + 4, aotc_load_word(in + 4));
        aotc_store_word(out + 8, aotc_load_word(in + 8)), aotc_store_word(out + 12, aotc_load_word(in + 12));
    }
    if (words % 4 > 0) aotc_store_word(out, aotc_load_word(in));
    if (words % 4 > 1) aotc_store_word(out + 4, aotc_load_word(in + 4));
    if (words % 4 > 2) aotc_store_word(out + 8, aotc_load_word(in + 8));
}
