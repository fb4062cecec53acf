/* Makes the call that platform_call_record describes, with known values in every register that the callee must keep.
 * The cycle meter counts from meter_start to meter_stop. */
#define FUNCTION 0
#define ARGUMENTS 4
#define STACK 16
#define CALLERS_STACK 20
#define REGISTERS 24

    .text
    .globl checked_call, meter_start, meter_stop
    .type checked_call, %function

#ifdef __arm__
    .syntax unified
    .thumb

    /* Exchanges the callee-saved registers with the record's. Leaves the record's address in r3. */
    .macro exchange_registers
    ldr r3, =platform_call_record
    .set offset, REGISTERS
    .irp register, r4, r5, r6, r7, r8, r9, r10, r11
    ldr r0, [r3, #offset]
    mov r1, \register
    str r1, [r3, #offset]
    mov \register, r0
    .set offset, offset + 4
    .endr
#if defined(__ARM_FP) || (defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE)
    .irp number, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    ldr r0, [r3, #offset]
    vstr s\number, [r3, #offset]
    vmov s\number, r0
    .set offset, offset + 4
    .endr
#endif
    .endm

    .thumb_func
checked_call:
    push {lr}
    exchange_registers
    mov r0, sp
    str r0, [r3, #CALLERS_STACK]
    ldr r0, [r3, #STACK]
    mov sp, r0
    ldr r0, [r3, #ARGUMENTS]
    ldr r1, [r3, #ARGUMENTS + 4]
    ldr r2, [r3, #ARGUMENTS + 8]
    ldr r3, [r3, #FUNCTION]
    b meter_start
    nop
meter_start:
    blx r3
meter_stop:
    exchange_registers
    mov r0, sp
    str r0, [r3, #STACK]
    ldr r0, [r3, #CALLERS_STACK]
    mov sp, r0
    pop {pc}
    .ltorg

#else
    /* Exchanges the callee-saved and reserved registers with the record's. Leaves the record's address in t2. */
    .macro exchange_registers
    la t2, platform_call_record
    .set offset, REGISTERS
    .irp register, s0, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11, gp, tp
    lw t0, offset(t2)
    sw \register, offset(t2)
    mv \register, t0
    .set offset, offset + 4
    .endr
#ifndef __riscv_float_abi_soft /* in which the callee keeps no float register */
    .irp register, fs0, fs1, fs2, fs3, fs4, fs5, fs6, fs7, fs8, fs9, fs10, fs11
#ifdef __riscv_float_abi_double
    fld ft0, offset(t2)
    fsd \register, offset(t2)
    fmv.d \register, ft0
#else
    lw t0, offset(t2)
    fsw \register, offset(t2)
    fmv.w.x \register, t0
#endif
    .set offset, offset + 8
    .endr
#endif
    .endm

checked_call:
    addi sp, sp, -16
    sw ra, 0(sp)
    exchange_registers
    sw sp, CALLERS_STACK(t2)
    lw sp, STACK(t2)
    lw a0, ARGUMENTS(t2)
    lw a1, ARGUMENTS + 4(t2)
    lw a2, ARGUMENTS + 8(t2)
    lw a3, FUNCTION(t2)
    j meter_start
    nop
meter_start:
    jalr a3
meter_stop:
    exchange_registers
    sw sp, STACK(t2)
    lw sp, CALLERS_STACK(t2)
    lw ra, 0(sp)
    addi sp, sp, 16
    ret
#endif
    .size checked_call, . - checked_call
