/* Counts core clocks with SysTick, which every Cortex-M emulator models, and which Armv6-M has in place of a DWT. */
#include "aotc_board.h"

#define CONTROL REGISTER(0xe000e010)
#define RELOAD REGISTER(0xe000e014)
#define CURRENT REGISTER(0xe000e018)
#define PERIOD (1u << 24)

enum { ENABLE = 1, INTERRUPT = 2, CORE_CLOCK = 4 };

static volatile uint32_t ticks;

void systick_handler(void);
__attribute__((used)) void systick_handler(void) { ticks += PERIOD; }

/* Each reading starts a whole new period, so that only a very long step is ever interrupted. */
uint32_t aotc_port_counter(void) {
    CONTROL = CORE_CLOCK | INTERRUPT;
    __asm__ volatile("isb" ::: "memory");
    ticks += (PERIOD - CURRENT) % PERIOD;
    RELOAD = PERIOD - 1;
    CURRENT = 0;
    CONTROL = CORE_CLOCK | INTERRUPT | ENABLE;
    return ticks;
}
