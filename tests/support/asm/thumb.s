@ Reads a state from a file, runs one case from it, and writes the state that results, until the file ends.
@ The names in capitals are set in execution.py. r7 is the harness's own.
    .syntax unified
    .word stack, reset + 1
    .rept 14
    .word finish + 1
    .endr

.macro host call, first, second, third
    ldr r1, =request
    ldr r0, =\second
    str r0, [r1, #4]
    ldr r0, =\third
    str r0, [r1, #8]
    str \first, [r1]
    movs r0, #\call
    bkpt 0xab
.endm

.macro leave to
    ldr r7, =\to + 1
    bx r7
    .ltorg
.endm

.macro each_register low, high
    .irp n, 8, 9, 10, 11, 12, 13, 14
    \high \n
    .endr
    .irp n, 1, 2, 3, 4, 5, 6
    \low r\n, [r7, #4 * \n]
    .endr
.endm

.macro load_high n
    ldr r0, [r7, #4 * \n]
    mov r\n, r0
.endm

.macro store_high n
    mov r0, r\n
    str r0, [r7, #4 * \n]
.endm

.macro outcome value
    ldr r7, =state
    str r0, [r7]
    mrs r0, apsr
    str r0, [r7, #FLAGS]
    movs r0, #\value
    b save
.endm

reset:
.if HAS_VECTORS || HAS_FLOATS
    ldr r0, =0xe000ed88  @ CPACR
    ldr r1, =0xf << 20
    str r1, [r0]
.endif
    ldr r3, =files
    ldr r2, =before
    host SYS_OPEN, r2, READING, 6
    str r0, [r3]
    ldr r2, =after
    host SYS_OPEN, r2, WRITING, 5
    str r0, [r3, #4]
next:
    ldr r3, =files
    ldr r2, [r3]
    host SYS_READ, r2, state, STATE_BYTES
    cmp r0, #0
    bne finish
    ldr r7, =state
.if HAS_VECTORS || HAS_FLOATS
    add r0, r7, #UNIT
    vldm r0, {d0-d15}
.endif
.if HAS_FLOATS
    ldr r0, [r7, #FPSCR]
    vmsr fpscr, r0
.endif
.if HAS_VECTORS
    mov r0, #4 << 16  @ outside any loop that masks lanes
    vmsr fpscr, r0
    ldr r0, [r7, #P0]
    vmsr p0, r0
.endif
    ldr r0, [r7, #FLAGS]
    msr apsr_nzcvq, r0
.if HAS_GE
    ldr r0, [r7, #GE]
    msr apsr_g, r0
.endif
    each_register ldr, load_high
    ldr r0, [r7]
    ldr r7, [r7, #PC]
    bx r7

finish:
    movs r0, #SYS_EXIT
    ldr r1, =APPLICATION_EXIT
    bkpt 0xab

taken:
    outcome TAKEN
passed:
    outcome PASSED
save:
    str r0, [r7, #PC]
    ldr r0, [r7, #FLAGS]
    str r0, [r7, #GE]
    each_register str, store_high
.if HAS_VECTORS
    vmrs r0, p0
    str r0, [r7, #P0]
.endif
.if HAS_FLOATS
    vmrs r0, fpscr
    str r0, [r7, #FPSCR]
.endif
.if HAS_VECTORS || HAS_FLOATS
    add r0, r7, #UNIT
    vstm r0, {d0-d15}
.endif
    ldr r3, =files
    ldr r2, [r3, #4]
    host SYS_WRITE, r2, state, STATE_BYTES
    b next
    .ltorg
before: .asciz "before"
after: .asciz "after"
    .balign 4

    .bss
    .balign 16
state: .space STATE_BYTES
request: .space 12
files: .space 8
    .space 64
stack:
    .text
