/* Rains timer interrupts on every step of the model `net`, whose own net_step has been renamed calm_step.
 * Each handler spoils all that the calling convention lets it: the caller-saved registers, the flags, and the memory
 * beneath the stack pointer. As the port's counter, it counts the interrupts that came after the core had moved on. */
#include <stdint.h>

#include "aotc_board.h"
#include "aotc_startup.h"

void calm_step(uintptr_t, uintptr_t, uintptr_t);
static volatile uint32_t hits;
static void set_timer(uint32_t random);
static void spoil_registers(void);

uint32_t aotc_port_counter(void) { return hits; }

__attribute__((used, noinline)) void storm_strike(uintptr_t pc) {
    static uint32_t seed = 1, last_pc;
    volatile uint32_t stack[8];
    if ((uintptr_t)stack < (uintptr_t)link_stack_limit || (uintptr_t)stack > (uintptr_t)link_stack_top) __builtin_trap();
    seed = seed * 1664525u + 1013904223u;
    for (int i = 0; i < 8; i++) stack[i] = seed;
    hits += pc != last_pc;
    last_pc = pc;
    set_timer(seed >> 16);
    spoil_registers();
}

#ifdef __arm__
#define SYSTICK(index) REGISTER(0xe000e010 + 4 * (index))
enum { CONTROL, RELOAD, CURRENT, COUNTING = 5, INTERRUPTING = 7 };

static void set_timer(uint32_t random) {
    SYSTICK(RELOAD) = 100 + random % 256;
    SYSTICK(CURRENT) = 0;
}

__attribute__((naked, noinline)) static void spoil_registers(void) {
    __asm__(".syntax unified\n movs r0, #0x5a\n mvns r0, r0\n mov r1, r0\n mov r2, r0\n mov r3, r0\n mov r12, r0\n"
#ifdef __ARM_FEATURE_DSP
            "msr apsr_nzcvqg, r0\n"
#endif
#ifdef __ARM_FP
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n vmov d\\n, r0, r1\n .endr\n vcmp.f32 s0, s1\n"
#endif
#ifdef __ARM_FEATURE_MVE
            "vmsr p0, r0\n"
#endif
            "bx lr");
}

__attribute__((naked, used)) void systick_handler(void) {
    __asm__("ldr r0, [sp, #24]\n push {r4, lr}\n bl storm_strike\n pop {r4, pc}");
}

void net_step(uintptr_t a, uintptr_t b, uintptr_t c) {
    set_timer(0);
    SYSTICK(CONTROL) = INTERRUPTING;
    calm_step(a, b, c);
    SYSTICK(CONTROL) = COUNTING;
    SYSTICK(RELOAD) = 0xffffff;
}

#else
#define TIME REGISTER(0x0200bff8)
#define ALARM(word) REGISTER(0x02004000 + 4 * (word))
#define TIME_HIGH REGISTER(0x0200bffc)
#define CSR(instructions, ...) __asm__ volatile(".option push\n.option arch, +zicsr\n" instructions "\n.option pop" __VA_ARGS__)
#define MARK 0x600d
#define TIMER_INTERRUPT 0x80000007u

/* A tick is 100 instructions, so a pause of a random length scatters the interrupts. */
static void set_timer(uint32_t random) {
    ALARM(1) = TIME_HIGH;
    ALARM(0) = TIME + 3;
    for (random %= 50; random; random--) __asm__ volatile("");
}

__attribute__((naked, noinline)) static void spoil_registers(void) {
    __asm__(".irp r, t0, t1, t2, t3, t4, t5, t6, a0, a1, a2, a3, a4, a5, a6, a7\n li \\r, -91\n .endr\n ret");
}

/* A handler may rely on gp and tp at any moment. */
__attribute__((interrupt("machine"), aligned(4))) static void timer_handler(void) {
    uint32_t pc, cause, gp, tp;
    CSR("csrr %0, mepc\n csrr %1, mcause\n mv %2, gp\n mv %3, tp", : "=r"(pc), "=r"(cause), "=r"(gp), "=r"(tp));
    if (cause != TIMER_INTERRUPT || gp != MARK || tp != MARK) fault_handler(pc, cause);
    storm_strike(pc);
}

void net_step(uintptr_t a, uintptr_t b, uintptr_t c) {
    set_timer(0);
    CSR("mv gp, %0\n mv tp, %0\n csrw mtvec, %1\n csrs mie, %2\n csrsi mstatus, 8",
        : : "r"(MARK), "r"(timer_handler), "r"(0x80) : "memory");
    calm_step(a, b, c);
    CSR("csrci mstatus, 8", : : : "memory");
}
#endif
