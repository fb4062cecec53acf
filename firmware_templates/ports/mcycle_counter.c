/* The RISC-V cycle counter. */
#include "aotc_board.h"

uint32_t aotc_port_counter(void) {
    uint32_t cycles;
    __asm__ volatile(".insn i 0x73, 2, %0, zero, -1280" : "=r"(cycles)); /* csrr mcycle, even without Zicsr in -march */
    return cycles;
}
