import pytest

from aotc.device.batch import run_batch
from aotc.device.templates import write_files
from aotc.errors import ToolError
from aotc.targets.cores import TARGETS
from tests.support.handwritten import INTERFACE, require_tools_for, running_sum
from tests.support.tools import require

CASES = [(bytes([1, 2, 3, 4]),), (bytes([10, 20, 30, 40]),)]
SUMS = [CASES[0], (bytes([11, 22, 33, 44]),)]


@pytest.fixture
def run(tmp_path):
    def run(target, misbehaviour="", **options):
        require_tools_for(TARGETS[target])
        write_files(tmp_path, running_sum(misbehaviour))
        return run_batch(tmp_path, INTERFACE, TARGETS[target], CASES, **options)

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_every_target_runs_a_sequence(run, target):
    assert run(target).outputs == SUMS


@pytest.mark.parametrize("target", ["cortex-m0plus", "cortex-m55", "rv32imc-zve32x"])
@pytest.mark.parametrize(("cc", "cflags"), [("clang", "-O0"), ("clang", "-flto"), ("gcc", "-flto")])
def test_other_compilers_and_flags(run, target, cc, cflags):
    require("clang-19")
    assert run(target, cc=cc, cflags=cflags).outputs == SUMS


def test_cases_can_start_from_a_fresh_state(run):
    assert run("host", sequence=False).outputs == CASES


def test_the_arena_holds_new_noise_for_each_case(run):
    first, second = run("host", "bytes[8 + index] = bytes[12 + index];").outputs
    assert len({*first[0], *second[0]}) > 4


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imc"])
def test_stack_is_that_of_the_run_alone(run, target):
    result = run(target, "volatile char deep[1000]; deep[0] = 1; (void)deep;")
    assert 1000 <= result.stack_bytes <= 1064
    assert result.ram_bytes == result.stack_bytes + 20


@pytest.mark.parametrize(
    ("target", "misbehaviour", "message"),
    [
        ("cortex-m4", "bytes[16] = 0;", "outside the arena"),
        ("host", "bytes[-1] = 0;", "outside the arena"),
        ("rv32imc", "sums[4] = 0;", "outside the state"),
        ("cortex-m0plus", '__asm__ volatile("mov r9, r0");', "callee-saved"),
        ("cortex-m4", '__asm__ volatile("vmov s31, r0");', "callee-saved"),
        ("rv32imc", '__asm__ volatile("li tp, 0");', "callee-saved"),
        ("rv32imafc", '__asm__ volatile("fmv.w.x fs11, zero");', "callee-saved"),
        ("cortex-m55", '__asm__ volatile("vmov.i32 q4, #0");', "callee-saved"),
        ("cortex-m0plus", "*(volatile int *)(bytes + 1 + index) = 0;", "HardFault at PC 0x.* in net_"),
        ("rv32imc", '__asm__ volatile("unimp");', "illegal instruction at PC 0x.* in net_"),
        ("host", "int unused;", "unused"),
    ],
)
def test_misbehaviour_is_named(run, target, misbehaviour, message):
    with pytest.raises(ToolError, match=message):
        run(target, misbehaviour)


@pytest.mark.parametrize(
    ("misbehaviour", "message"),
    [("sums[0] = bytes[16];", "heap-buffer-overflow"), ("sums[0] = (uint8_t)(sums[0] << (31 + index));", "shift")],
)
def test_sanitizers_fail_the_run(run, misbehaviour, message):
    assert run("host", cflags="-fsanitize=address,undefined").outputs == SUMS
    with pytest.raises(ToolError, match=message):
        run("host", misbehaviour, cflags="-fsanitize=address,undefined")


def test_a_hang_is_an_error(run):
    with pytest.raises(ToolError, match="hang"):
        run("cortex-m3", "for (;;) {}", seconds=1)


def test_the_vector_length_can_be_chosen(run):
    read_length = 'int length; __asm__("csrr %0, vlenb" : "=r"(length)); bytes[8 + index] = (uint8_t)length;'
    assert run("rv32imc-zve32x", read_length, vlen=512).outputs[0] == (bytes([64] * 4),)


@pytest.mark.parametrize(
    ("target", "instruction", "cycles"), [("cortex-m4", "udiv r3, r3, r3", 7), ("rv32imc", "mulh t6, t6, t6", 5)]
)
def test_the_meter_weighs_instructions_in_their_step(run, target, instruction, cycles):
    def profile(count):
        register = instruction.split()[-1]
        code = f'if (index == 2) __asm__ volatile(".rept {count}\\n{instruction}\\n.endr" ::: "{register}");'
        return run(target, code, metered=True).profile

    short, long = profile(1), profile(11)
    assert (long.cycles - short.cycles, long.instructions - short.instructions) == (10 * cycles, 10)
    assert [after - before for before, after in zip(short.steps, long.steps, strict=True)] == [0, 0, 10 * cycles, 0]
    assert next(iter(long.functions)).startswith("net_")


def test_the_meter_counts_misaligned_accesses(run):
    load = '__asm__ volatile("lw t6, 1(%0)" :: "r"(bytes) : "t6");'
    assert run("rv32imc", load, metered=True).profile.misaligned == 8
