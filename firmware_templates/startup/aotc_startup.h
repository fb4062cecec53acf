/* What the start-up code and the linker script give to a bare-metal program. */
#ifndef AOTC_STARTUP_H
#define AOTC_STARTUP_H

#include <stdint.h>

extern uint32_t link_data_load[], link_data_start[], link_data_end[], link_bss_end[];
extern uint32_t link_stack_limit[], link_stack_top[];

int main(void);
void reset_handler(void);

/* Called on any fault, and must not return. `cause` is the exception number on Arm, and mcause on RISC-V.
 * The start-up code's own definition, which spins, is weak. */
void fault_handler(uint32_t pc, uint32_t cause);

/* For code that runs before there is memory for a profiler's hooks. */
#define STARTUP_EARLY __attribute__((no_instrument_function))

STARTUP_EARLY __attribute__((always_inline)) static inline void startup_initialise_memory(void) {
    volatile uint32_t *to = link_data_start;
    for (const uint32_t *from = link_data_load; to < link_data_end;) *to++ = *from++;
    while (to < link_bss_end) *to++ = 0;
}

#endif
