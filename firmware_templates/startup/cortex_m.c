/* Start-up code for every Cortex-M core. */
#include "aotc_startup.h"

#define CPACR (*(volatile uint32_t *)0xe000ed88u)

__attribute__((weak, used)) void fault_handler(uint32_t pc, uint32_t cause) {
    (void)pc, (void)cause;
    for (;;) {}
}

/* The core has pushed the faulting address as the seventh word of its frame. */
__attribute__((naked)) static void fault_entry(void) {
    __asm__("ldr r0, [sp, #24]\n"
            "mrs r1, ipsr\n"
            "bl fault_handler");
}

void systick_handler(void) __attribute__((weak, alias("fault_entry")));

void reset_handler(void) {
#if defined(__ARM_FP) || (defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE)
    CPACR |= 0xfu << 20; /* turn on the floating-point and vector units */
    __asm__ volatile("dsb\nisb" ::: "memory");
#endif
    startup_initialise_memory();
    main();
    for (;;) {}
}

/* The core's own exceptions. To use a peripheral's interrupt, extend `handlers`. */
__attribute__((used, section(".vectors"))) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {
    link_stack_top,
    {reset_handler, fault_entry, fault_entry, fault_entry, fault_entry, fault_entry, fault_entry, 0, 0, 0,
     fault_entry, fault_entry, 0, fault_entry, systick_handler},
};
