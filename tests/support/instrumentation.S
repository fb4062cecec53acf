/* What instrumented code calls. Each hook spoils every register that the calling convention lets it. */
    .macro function name
    .globl \name
    .type \name, %function
\name:
    .endm

    .text
#ifdef __arm__
    .syntax unified
    .thumb
    function __gnu_mcount_nc /* its caller has pushed lr, and only ip is free */
    mov ip, lr
    push {r0}
    ldr r0, [sp, #4]
    mov lr, r0
    pop {r0}
    add sp, #4
    bx ip
#endif

    .irp name, __cyg_profile_func_enter, __cyg_profile_func_exit, mcount, _mcount, __sanitizer_cov_trace_pc
    function \name
    .endr
#ifdef __arm__
    .irp register, r0, r1, r2, r3
    movs \register, #1
    .endr
    bx lr
#else
    .irp register, a0, a1, a2, a3, a4, a5, a6, a7, t0, t1, t2
    li \register, 1
    .endr
    ret
#endif

/* These are never reached: no constructor runs, and no stack is smashed. */
    .irp name, __stack_chk_fail, __gcov_init, __gcov_exit, __gcov_merge_add, llvm_gcov_init
    function \name
    .endr
    .irp name, start_file, emit_function, emit_arcs, summary_info, end_file
    function llvm_gcda_\name
    .endr
    .word 0xffffffff

    .section .rodata
    .balign 4
    .globl __stack_chk_guard
__stack_chk_guard:
    .word 0x5eed1e55
