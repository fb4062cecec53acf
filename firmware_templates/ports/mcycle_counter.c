/* The RISC-V cycle counter. The instructions are spelled as numbers, so that -march needs no Zicsr. */
#include "aotc_board.h"

static inline uint32_t mcycle(void) {
    uint32_t cycles;
    __asm__ volatile(".insn i 0x73, 2, %0, zero, -1280" : "=r"(cycles)); /* csrr mcycle */
    return cycles;
}

/* Some cores wake with the counter inhibited. Older ones trap on mcountinhibit, but then theirs always runs. */
uint32_t aotc_port_counter(void) {
    const uint32_t before = mcycle(), now = mcycle();
    if (now == before) __asm__ volatile(".insn i 0x73, 7, zero, x1, 0x320"); /* csrci mcountinhibit, 1 */
    return now;
}
