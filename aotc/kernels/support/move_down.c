/* To a lower address, which may overlap. The volatile keeps this from becoming a call of memmove. */
AOTC_INLINE void aotc_move_down(void *to, const void *from, int bytes)
{
    for (int i = 0; i != bytes; i++) ((volatile uint8_t *)to)[i] = ((const uint8_t *)from)[i];
}
