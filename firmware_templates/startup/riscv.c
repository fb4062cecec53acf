/* Start-up code for an RV32 core in machine mode.
 * The CSR instructions are spelled with .insn, so that they assemble whether or not -march names Zicsr. */
#include "aotc_startup.h"

__attribute__((weak, used)) void fault_handler(uint32_t pc, uint32_t cause) {
    (void)pc, (void)cause;
    for (;;) {}
}

void startup_enter_main(void);

__attribute__((used)) void startup_enter_main(void) {
    startup_initialise_memory();
    main();
    for (;;) {}
}

__attribute__((naked, used, section(".vectors"))) void reset_handler(void) {
    __asm__("la sp, link_stack_top\n"
            "la t0, 1f\n"
            ".insn i 0x73, 1, zero, t0, 0x305\n" /* csrw mtvec, t0 */
#if defined(__riscv_flen) || defined(__riscv_zve32x) || defined(__riscv_vector)
            "li t0, 0x2200\n"
            ".insn i 0x73, 2, zero, t0, 0x300\n" /* csrs mstatus, t0: turn on the floating-point and vector units */
#endif
            "tail startup_enter_main\n"
            ".balign 4\n"
            "1: la sp, link_stack_top\n"
            ".insn i 0x73, 2, a0, zero, 0x341\n" /* csrr a0, mepc */
            ".insn i 0x73, 2, a1, zero, 0x342\n" /* csrr a1, mcause */
            "tail fault_handler");
}
