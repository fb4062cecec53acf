/* The batch program's platform in QEMU: files through semihosting, and calls on a stack of their own. */
#include "aotc_platform.h"
#include "aotc_startup.h"

enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x18 };
enum { MODE_READ = 1, MODE_WRITE = 5, EXIT_OK = 0x20026, EXIT_FAILED = 0x20023 };
enum { STACK_WORDS = 16384, REGISTERS = 38 };
#define PAINT 0xa5c3a5c3u
#define CCR (*(volatile uint32_t *)0xe000ed14u)
#define UNALIGN_TRP 8u

/* The layout is shared with checked_call.S, which exchanges `registers` with the callee-saved ones. */
struct call {
    platform_function function;
    uintptr_t arguments[3];
    uint32_t *stack, *callers_stack;
    uint32_t registers[REGISTERS] __attribute__((aligned(8)));
} platform_call_record;
void checked_call(void);

static uintptr_t semihost(uintptr_t operation, uintptr_t argument) {
#ifdef __arm__
    register uintptr_t result __asm__("r0") = operation, block __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
#else
    register uintptr_t result __asm__("a0") = operation, block __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli zero, zero, 0x1f\nebreak\nsrai zero, zero, 7\n.option pop"
                     : "+r"(result)
                     : "r"(block)
                     : "memory");
#endif
    return result;
}

static uintptr_t file_operation(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    uintptr_t block[] = {first, second, third};
    return semihost(operation, (uintptr_t)block);
}

void platform_read(void *bytes, size_t count) {
    static uintptr_t file;
    if (!file) file = file_operation(SYS_OPEN, (uintptr_t) "inputs", MODE_READ, 6);
    if (file_operation(SYS_READ, file, (uintptr_t)bytes, count)) platform_exit("cannot read the inputs");
}

void platform_write(const void *bytes, size_t count) {
    static uintptr_t file;
    if (!file) file = file_operation(SYS_OPEN, (uintptr_t) "outputs", MODE_WRITE, 7);
    if (file_operation(SYS_WRITE, file, (uintptr_t)bytes, count)) platform_exit("cannot write the outputs");
}

void platform_exit(const char *message) {
    if (message) semihost(SYS_WRITE0, (uintptr_t)message);
    semihost(SYS_EXIT, message ? EXIT_FAILED : EXIT_OK);
}

void fault_handler(uint32_t pc, uint32_t cause) {
    static char message[] = "fault 00000000 00000000";
    for (int i = 0; i < 8; i++) {
        message[13 - i] = "0123456789abcdef"[pc >> 4 * i & 15];
        message[22 - i] = "0123456789abcdef"[cause >> 4 * i & 15];
    }
    platform_exit(message);
}

uint32_t platform_call(platform_function function, uintptr_t a, uintptr_t b, uintptr_t c) {
    static uint32_t stack[STACK_WORDS] __attribute__((aligned(16)));
    struct call *call = &platform_call_record;
    if (!call->stack)
        for (int i = 0; i < STACK_WORDS; i++) stack[i] = PAINT;
    call->function = function;
    call->arguments[0] = a, call->arguments[1] = b, call->arguments[2] = c;
    call->stack = stack + STACK_WORDS;
    for (uint32_t i = 0; i < REGISTERS; i++) call->registers[i] = 0xc0de0001u + 0x202 * i;

#if defined(__arm__) && !defined(__ARM_FEATURE_UNALIGNED) && __ARM_ARCH >= 7
    /* A build that promises aligned access is held to it, as on a core that has no other. */
    CCR |= UNALIGN_TRP;
    checked_call();
    CCR &= ~UNALIGN_TRP;
#else
    checked_call();
#endif

    if (call->stack != stack + STACK_WORDS) platform_exit("the stack pointer was not restored");
    for (uint32_t i = 0; i < REGISTERS; i++)
        if (call->registers[i] != 0xc0de0001u + 0x202 * i) platform_exit("a callee-saved register was clobbered");
    uint32_t untouched = 0;
    while (untouched < STACK_WORDS && stack[untouched] == PAINT) untouched++;
    if (!untouched) platform_exit("the stack overflowed");
    return 4 * (STACK_WORDS - untouched);
}
