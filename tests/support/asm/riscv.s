# Reads a state from a file, runs one case from it, and writes the state that results, until the file ends.
# The names in capitals are set in execution.py. tp is the harness's own.
    .option arch, +zicsr

.macro host call, first, second, third
    la a1, request
    sw \first, (a1)
    \second
    sw a0, 4(a1)
    li a0, \third
    sw a0, 8(a1)
    li a0, \call
    jal semihost
.endm

.macro leave to
    j \to
.endm

.macro each_register access
    .irp n, 1,2,3,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \access x\n, 4 * \n(tp)
    .endr
.endm

.macro each_vector access
    .irp n, 0, 8, 16, 24
    addi a0, tp, UNIT + 16 * \n
    \access v\n, (a0)
    .endr
.endm

.macro each_float access
    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
    \access f\n, UNIT + 4 * \n(tp)
    .endr
.endm

.macro outcome value
    la tp, state
    each_register sw
    li a0, \value
    j save
.endm

    la a0, trapped
    csrw mtvec, a0
    li a0, (HAS_VECTORS << 9) | (HAS_FLOATS << 13)
    csrs mstatus, a0
    la s0, files
    la a2, before
    host SYS_OPEN, a2, "li a0, READING", 6
    sw a0, (s0)
    la a2, after
    host SYS_OPEN, a2, "li a0, WRITING", 5
    sw a0, 4(s0)
next:
    lw a2, files
    host SYS_READ, a2, "la a0, state", STATE_BYTES
    bnez a0, finish
    la tp, state
.if HAS_VECTORS
    lw a0, VL(tp)
    lw a1, VTYPE(tp)
    vsetvl zero, a0, a1
    lw a0, VXRM(tp)
    csrw vxrm, a0
    each_vector vl8re8.v
.endif
.if HAS_FLOATS
    each_float flw
.endif
    each_register lw
    lw tp, PC(tp)
    jr tp

finish:
    li a0, SYS_EXIT
    li a1, APPLICATION_EXIT
    .balign 16
semihost:
    .option push
    .option norvc
    slli zero, zero, 0x1f
    ebreak
    srai zero, zero, 7
    .option pop
    ret

    .balign 4
trapped:
    outcome TRAPPED
taken:
    outcome TAKEN
passed:
    outcome PASSED
save:
    sw a0, PC(tp)
.if HAS_VECTORS
    csrr a0, vl
    sw a0, VL(tp)
    csrr a0, vtype
    sw a0, VTYPE(tp)
    csrr a0, vxrm
    sw a0, VXRM(tp)
    each_vector vs8r.v
.endif
.if HAS_FLOATS
    each_float fsw
.endif
    lw a2, files + 4
    host SYS_WRITE, a2, "la a0, state", STATE_BYTES
    j next
before: .asciz "before"
after: .asciz "after"
    .balign 4

    .bss
    .balign 16
state: .space STATE_BYTES
request: .space 12
files: .space 8
    .text
