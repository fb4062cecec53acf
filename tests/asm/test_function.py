import pytest

from aotc.asm import VECTOR, Function, OutOfRegistersError, at, post_increment
from aotc.asm.armv6m import ARMV6M, HIGH
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.helium import HELIUM, hardware_loop
from aotc.asm.instructions import UndeclaredError
from aotc.asm.rv32im import RV32IM
from aotc.asm.zve32x import ZVE32X, Vectors


def function(isa, parameters=1):
    asm = Function(isa, "example", [f"int8_t *p{index}" for index in range(parameters)], "An example.")
    return asm, asm.arguments[0]


def text(asm):
    return "; ".join(line for line, _ in asm.finish().lines() if not line.startswith("."))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (lambda r: ("frob", r), "no row for frob"),
        (lambda r: ("mla", r, r), "no row for mla with 2 operands"),
        (lambda r: ("mla", r, r, r, 3), "3 is no r"),
        (lambda r: ("ldr", r, r), "is no a"),
        (lambda r: ("ldr", r, at(r, 4096)), "does not reach 4096 from p0"),
        (lambda r: ("ldr", r, post_increment(r, 256)), "does not reach 256"),
    ],
)
def test_what_no_row_declares_is_an_error(line, message):
    asm, register = function(ARMV7EM)
    with pytest.raises(UndeclaredError, match=message):
        asm(*line(register))


def test_running_out_of_registers_says_who_holds_them():
    asm, _ = function(ARMV7EM)
    with asm.scope():
        asm.take_many("gone", 13)
    asm.take_many("sum", 13)
    with pytest.raises(OutOfRegistersError, match="example has no register left for extra: it holds p0, sum0"):
        asm.take("extra")


def test_groups_of_registers_are_aligned_and_written_whole():
    asm, pointer = function(ZVE32X)
    asm.take("single", VECTOR)
    asm("vle8.v", asm.take_group("group", 4, VECTOR), at(pointer))
    assert asm.finish().instructions[0].writes == {"v4", "v5", "v6", "v7"}


def test_only_registers_that_are_written_are_saved():
    asm, _ = function(ARMV7EM)
    *_, read, written = asm.take_many("value", 6)
    asm("cmp", read, written)
    assert text(asm) == "cmp r4, r5; bx lr"
    asm.move(written, read)
    assert text(asm) == "push {r5, lr}; cmp r4, r5; mov r5, r4; pop {r5, pc}"


def test_a_second_result_and_a_pointer_that_moves_are_saved():
    asm, low = function(ARMV7EM)
    high, pointer = asm.take("high", among=["r6"]), asm.take("pointer", among=["r9"])
    asm("umull", low, high, low, low)
    asm("str", low, post_increment(pointer, 4))
    assert text(asm).startswith("push {r6, r9, lr}")


def test_armv6m_saves_high_registers_by_way_of_low_ones():
    asm, low = function(ARMV6M)
    asm.move(asm.take("sum", HIGH, among=["r10"]), low)
    assert text(asm) == "push {r4, lr}; mov r4, r10; push {r4}; mov r10, r0; pop {r4}; mov r10, r4; pop {r4, pc}"


def test_stack_arguments_lie_beyond_the_saves_and_slots():
    asm, _ = function(HELIUM, parameters=6)
    asm.save(asm.load("kept", asm.stack_arguments[1], among=["r4"]))
    asm("vmov.i32", asm.take("zeros", VECTOR, among=["q4"]), 0)
    assert text(asm) == (
        "push {r4, lr}; vpush {d8, d9}; sub sp, sp, #4; ldr r4, [sp, #32]; str r4, [sp]; vmov.i32 q4, #0; "
        "add sp, sp, #4; vpop {d8, d9}; pop {r4, pc}"
    )
    assert asm.finish().stack_bytes == 28


def test_a_riscv_frame_keeps_the_stack_aligned():
    asm, _ = function(RV32IM, parameters=9)
    asm.load("kept", asm.stack_arguments[0], among=["s1"])
    assert text(asm) == "addi sp, sp, -16; sw s1, 12(sp); lw s1, 16(sp); lw s1, 12(sp); addi sp, sp, 16; ret"


@pytest.mark.parametrize(
    ("isa", "expected"),
    [
        (ARMV7EM, "ldr r1, [r0], #4; ldr r1, [r0], #16; mov r1, r0"),
        (ARMV6M, "ldr r1, [r0]; ldr r1, [r0, #4]; adds r0, #20; mov r1, r0"),
        (RV32IM, "lw a1, (a0); lw a1, 4(a0); addi a0, a0, 20; mv a1, a0"),
    ],
)
def test_a_streamed_pointer_moves_as_cheaply_as_it_can_before_it_is_read(isa, expected):
    asm, pointer = function(isa)
    word = asm.take("word")
    with asm.stepping(pointer, 20):
        asm.stream(isa.load_word, word, pointer)
        asm.stream(isa.load_word, word, pointer)
    asm.move(word, pointer)
    assert expected in text(asm)


def test_a_streamed_pointer_moves_when_an_offset_would_not_reach():
    asm, pointer = function(ARMV6M)
    word = asm.take("word")
    asm.skip(pointer, 124)
    asm.stream("ldr", word, pointer)
    asm.stream("ldr", word, pointer)
    assert "ldr r1, [r0, #124]; adds r0, #128; ldr r1, [r0]" in text(asm)


def test_stepping_counts_every_trip_of_a_loop():
    asm, pointer = function(RV32IM)
    with asm.stepping(pointer, 100), asm.repeated(3):
        asm.stream("lw", asm.take("word"), pointer)
    asm.store(pointer, at(pointer))
    assert text(asm) == (
        "li a1, 3; 1:; lw a2, (a0); addi a1, a1, -1; addi a0, a0, 4; bnez a1, 1b; addi a0, a0, 88; sw a0, (a0); ret"
    )


def test_a_step_that_would_spoil_the_flags_of_a_branch_is_an_error():
    asm, pointer = function(ARMV6M)
    asm.skip(pointer, 4)
    asm("cmp", asm.take("count"), 0)
    with pytest.raises(AssertionError, match="spoils the flags"):
        asm("bne", asm.label())


def test_a_step_among_conditional_instructions_is_an_error():
    asm, pointer = function(ARMV7EM)
    asm.skip(pointer, 4)
    asm("itt", "eq")
    asm("subeq", asm.take("count"), 1)
    with pytest.raises(AssertionError, match="conditional"):
        asm("subeq", pointer, 1)


def test_a_detour_follows_the_return_and_costs_its_share():
    asm, value = function(RV32IM)
    with asm.detour_if("bltz", value, taken=0.25):
        asm.set(value, 0)
    asm("addi", value, value, 1)
    assert text(asm) == "bltz a0, 1f; 2:; addi a0, a0, 1; ret; 1:; li a0, 0; j 2b"
    assert asm.finish().cycles() == 1 + 1 + 2 + 0.25 * (2 + 1 + 2)


def test_a_mode_is_set_again_only_where_it_may_differ():
    asm, value = function(ZVE32X)
    vectors = Vectors(asm, lanes=16)
    vectors.elements(8)
    vectors.elements(8)
    assert text(asm).count("vsetvli") == 1
    with asm.detour_if("bltz", value):
        vectors.elements(16)
    vectors.elements(16)
    assert text(asm).count("vsetvli") == 3


def test_nested_loops_cost_their_trips_and_one_branch_that_is_not_taken():
    asm, rows = function(RV32IM)
    with asm.counted(rows, "rows"), asm.repeated(5):
        asm("mul", product := asm.take("product"), product, product)
    inner = 1 + 5 * (1 + 1 + 3) - 2
    assert asm.finish().cycles(rows=7, unused=9) == 7 * (inner + 1 + 3) - 2 + 2


def test_a_loop_costs_the_stall_between_its_end_and_its_start():
    asm, count = function(HELIUM)
    total = asm.take("total", VECTOR)
    with hardware_loop(asm, count):
        asm("vadd.i32", total, total, total)
    routine = asm.finish()
    assert routine.cycles(p0=11) - routine.cycles(p0=10) == 2


def test_misaligned_accesses_cost_their_share():
    cycles = []
    for share in (0, 0.5):
        asm, pointer = function(ARMV7EM)
        asm.load("word", at(pointer, misaligned=share))
        cycles.append(asm.finish().cycles())
    assert cycles[1] - cycles[0] == 0.5 * ARMV7EM.misaligned_cycles
