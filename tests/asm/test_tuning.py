"""The models of the cores that tiles are tuned for, and what is done to a routine for them."""

from dataclasses import replace
from itertools import combinations
from random import Random

import pytest

from aotc.asm import SP, Function, at
from aotc.asm.armv7em import ARMV7EM
from aotc.asm.instructions import MEMORY, Pipe
from aotc.asm.tuning.alignment import can_widen, widened, with_aligned_loops, within_cache
from aotc.asm.tuning.cortex import CORTEX_M7, CORTEX_M33, CORTEX_M85
from aotc.asm.tuning.decoding import Kind, decode
from aotc.asm.tuning.ordering import ordered_for
from aotc.device.process import run_tool
from aotc.targets.armv7em.gemm_products import Accumulation, Block, Packing
from bench import pipelines
from tests.support.asm.encodings import routine_sizes
from tests.support.asm.machines import MACHINES
from tests.support.asm.samples import accepted, routine, table_forms, variants
from tests.support.tools import require


def decoded(text):
    return [decode(*line.strip().partition(" ")[::2]) for line in text.split(";")]


@pytest.mark.parametrize(
    ("core", "loop", "cycles"),
    [
        (CORTEX_M7, "add r0, r0, r1; eor r2, r2, r3", 1),
        (CORTEX_M7, "smlad r0, r1, r2, r0; smlad r0, r1, r3, r0", 2),
        (CORTEX_M7, "sxtb16 r4, r5; smlad r0, r1, r2, r0", 1),
        (CORTEX_M7, "smlad r0, r1, r2, r0; sxtb16 r4, r5", 2),
        (CORTEX_M7, "smlad r0, r1, r2, r0; str r4, [r5]", 2),
        (CORTEX_M7, "ldr r0, [r1]; ldr r2, [r1, #4]", 1),
        (CORTEX_M7, "ldr r0, [r1]; ldr r2, [r1, #8]", 2),
        (CORTEX_M7, "ldr r0, [r1]; add r2, r2, r0", 2),
        (CORTEX_M7, "ldr r0, [r1]; mul r2, r3, r0", 3),
        (CORTEX_M7, "ldr.w r0, [r1], #4; ldr.w r2, [r1], #4", 2),
        (CORTEX_M7, "ldmia r0, {r1, r2, r3, r4, r5}", 3),
        (CORTEX_M7, "vfma.f32 s0, s1, s2", 3),
        (CORTEX_M7, "subs r0, #1; bne.n 1a4", 1),
        (CORTEX_M33, "ldr r0, [r1]; add r2, r2, r3", 2),
        (CORTEX_M33, "ldr r0, [r1]; add r2, r2, r0", 3),
        (CORTEX_M33, "ldr r0, [r1]; str r0, [r2]", 2),
        (CORTEX_M33, "mla r0, r1, r2, r0; mla r0, r1, r3, r0", 2),
        (CORTEX_M33, "mul r0, r1, r2; add r3, r3, r0", 3),
        (CORTEX_M33, "cmp r0, r1; it lt; movlt r0, r1", 2),
        (CORTEX_M33, "vpush {s16-s19}", 4),
        (CORTEX_M85, "smlad r0, r1, r2, r0; sxtb16 r4, r5", 1),
        (CORTEX_M85, "vldrb.u8 q0, [r0], #16; vmladava.s8 r2, q0, q1", 2),
        (CORTEX_M85, "vmul.i32 q0, q1, q2; vmul.i32 q3, q1, q2", 4),
        (CORTEX_M85, "vldrb.u8 q0, [r0, q1]", 9),
    ],
)
def test_loops_take_what_was_published(core, loop, cycles):
    assert core.cycles(decoded(loop), is_loop=True) == cycles


@pytest.mark.parametrize(
    ("text", "kind", "is_indirect"),
    [
        ("bls.w 1a4", Kind.BRANCH, False),
        ("bic r0, r1, r2", Kind.ALU, False),
        ("bx lr", Kind.BRANCH, True),
        ("pop {r4, pc}", Kind.MULTIPLE, True),
        ("ldrhi r0, [r1]", Kind.LOAD, False),
        ("ldrhhi r0, [r1]", Kind.SHORT_LOAD, False),
        ("vldr d7, [pc, #8]", Kind.MULTIPLE, False),
        ("vmlava.s8 r4, q6, q4", Kind.VECTOR_REDUCE, False),
        ("vmrs APSR_nzcv, fpscr", Kind.FLOAT, False),
    ],
)
def test_a_disassembly_is_understood(text, kind, is_indirect):
    (instruction,) = decoded(text)
    assert (instruction.kind, instruction.is_indirect) == (kind, is_indirect)


@pytest.mark.parametrize("name", ["armv6m", "armv7em", "vfp"])
def test_text_tells_the_registers_that_the_tables_do(name):
    machine = MACHINES[name]
    for sample in (each for samples in table_forms(machine).values() for each in samples):
        instruction = sample.instruction
        if sample.opcode.timing.pipe is not Pipe.BRANCH:
            found, named = routine(machine.isa).decoded(instruction), {each.physical for each in instruction.registers}
            assert {*found.results, found.moved} & named == instruction.writes & named, sample.text
            assert {register for register, _ in found.reads} <= instruction.reads, sample.text


def random_routine(rng, stores_apart):
    asm = Function(ARMV7EM, "random", ["void *in", "void *out"], "")
    asm.stores_apart, values = stores_apart, asm.take_many("value", 5)
    for _ in range(30):
        address = rng.choice([asm.slot("a"), asm.slot("b"), *map(at, asm.arguments)])
        access = rng.choice(["ldr", "ldrsb", "str"]), rng.choice(values), address
        asm(*rng.choice([access, ("smlad", *rng.choices(values, k=4)), ("sxtb16", *rng.choices(values, k=2))]))
    return asm.finish()


def may_overlap(first, second, stores_apart):
    if SP in (first.address.base, second.address.base):
        return first.address == second.address
    return not stores_apart or first.opcode is second.opcode


@pytest.mark.parametrize("stores_apart", [False, True])
def test_ordering_keeps_what_depends_on_registers_or_memory(stores_apart):
    rng, gained = Random(0), 0
    for _ in range(40):
        before = random_routine(rng, stores_apart)
        after = ordered_for(before, CORTEX_M7)
        places = {each: place for place, each in enumerate(after.instructions)}
        assert len(after.instructions) == len(places) and places.keys() == set(before.instructions)
        for first, second in combinations(before.blocks[1].instructions, 2):
            shared = first.writes & (second.reads | second.writes) | first.reads & second.writes
            if shared - {MEMORY} or (shared and may_overlap(first, second, stores_apart)):
                assert places[first] < places[second]
        gained += after.instructions != before.instructions
    assert gained > 30


@pytest.mark.parametrize("way", ["pointer", "index"])
def test_a_slot_that_is_reached_another_way_is_read_after_it_is_written(way):
    asm = Function(ARMV7EM, "escape", ["int value", "int index"], "")
    value, other = asm.arguments
    if way == "pointer":
        asm.move(other, SP)
    asm("mul", value, value, value)
    asm("mul", value, value, value)
    asm.store(value, asm.slot("value"))
    asm.load("again", at(other) if way == "pointer" else at(SP, other))
    mnemonics = [each.opcode.mnemonic for each in ordered_for(asm.finish(), CORTEX_M7).instructions]
    assert mnemonics.index("str") < mnemonics.index("ldr")


def products(blocks, is_as_written=False):
    asm, block = Function(ARMV7EM, "products", ["void *weights", "void *patch"], ""), Block(2, Packing.MERGED)
    accumulation = Accumulation(asm, block, block.take_sums(asm), *asm.arguments)
    with asm.as_written() if is_as_written else asm.scope():
        for index in range(blocks):
            accumulation.emit(index)
    return asm.finish()


def test_the_m7_multiplies_in_every_cycle_of_a_matrix_product():
    short, long = (ordered_for(products(blocks), CORTEX_M7).cycles() for blocks in (4, 8))
    assert long - short == 4 * 8


def test_code_that_a_jump_enters_stays_as_written():
    written = products(4, is_as_written=True)
    assert ordered_for(written, CORTEX_M7).instructions == written.instructions


@pytest.mark.parametrize("narrow", range(4))
def test_loops_start_on_words(narrow):
    """In a nest whose loops follow one another so closely that only a `nop` can align the innermost."""
    asm = Function(ARMV7EM, "nest", ["int a", "int b", "int c", "int d"], "")
    a, b, c, d = asm.arguments
    for _ in range(narrow):
        asm("mov", d, a)
    with asm.counted(a, 9):
        asm("mul", d, d, d)
        asm("adds", d, 1)
        with asm.counted(b, 9):
            asm("mul", d, d, d)
            with asm.as_written():
                asm("adds", d, 1)
            with asm.counted(c, 9):
                asm("mul", d, d, d)
    aligned = with_aligned_loops(asm.finish())
    mnemonics = [each.opcode.mnemonic for each in aligned.instructions]
    tops = [offset for offset, mnemonic in zip(aligned.offsets, mnemonics, strict=False) if mnemonic == "mul"]
    assert [top % 4 for top in tops] == [0, 0, 0] and mnemonics.count("nop.n") == 1
    assert routine_sizes(MACHINES["armv7em"], [aligned]) == [aligned.code_bytes]


def test_what_may_be_widened_has_a_wide_form(tmp_path):
    machine = MACHINES["armv7em"]
    forms = [each for opcode, samples in table_forms(machine).items() if opcode.is_narrow for each in samples]
    narrow = accepted(machine, [each for form in forms for each in variants(form)])
    pairs = [(each, widened(each.instruction)) for each in narrow if can_widen(each.instruction)]
    wide = [replace(sample, opcode=each.opcode, operands=each.operands) for sample, each in pairs]
    sizes = accepted(machine, wide)
    assert len(wide) > 50 and not [each.text for each in wide if sizes.get(each) != 4]
    require("clang-19")
    (tmp_path / "wide.s").write_text(
        "".join([".syntax unified\n", *(f"{each.prefix}\n{each.text}\n" for each in wide)])
    )
    run_tool(["clang-19", "-c", "--target=thumbv7em-none-eabi", tmp_path / "wide.s", "-o", tmp_path / "wide.o"])


@pytest.mark.parametrize("layer", ["1x1, 64 channels", "depthwise 3x3"])
def test_inner_loops_are_much_faster_on_the_m7(layer):
    m4, m7 = (pipelines.inner_loop(pipelines.LAYERS[layer], core) for core in ("cortex-m4", "cortex-m7"))
    assert m7.cycles() / pipelines.products(m7) <= pipelines.M7_SHARE * m4.cycles() / pipelines.products(m4)


@pytest.mark.parametrize(("before", "loop_bytes", "is_placed"), [(3, 60, True), (6, 64, True), (3, 40, False)])
def test_a_loop_that_all_but_fills_the_cache_starts_early_enough_in_a_line(before, loop_bytes, is_placed):
    asm = Function(ARMV7EM, "aotc_tight", ["int left"], "")
    for _ in range(2 * before):
        asm("nop.n")
    with asm.counted(asm.arguments[0], "left"):
        for _ in range(loop_bytes // 2 - 2):
            asm("nop.n")
    placed = within_cache(plain := asm.finish(), cache_bytes=64, line_bytes=16)
    start = 4 * before + placed.code_bytes - plain.code_bytes
    assert (placed.alignment == 16) == is_placed
    assert start % 16 + loop_bytes <= 64
