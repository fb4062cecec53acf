"""The emitted C under other people's compilers, flags, threads and interrupts. AOTC_SOAK=1 runs the whole matrix."""

import itertools
import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from aotc.api.devices import firmware_of, interface_of
from aotc.compiler.pipeline import build
from aotc.device.batch import run_batch
from aotc.device.connect import connect
from aotc.device.image import Image
from aotc.device.model import Firmware
from aotc.device.rig import Rig
from aotc.device.templates import write_files
from aotc.device.toolchain import find_toolchain
from aotc.ops.movement import Reshape
from aotc.ops.reference import evaluate
from aotc.ops.softmax import Softmax
from aotc.options import Options
from aotc.targets.boards import stand_in
from aotc.targets.cores import TARGETS
from tests.support import arithmetic_cases
from tests.support.fuzz import is_soaking
from tests.support.graphs import Network, random_inputs
from tests.support.handwritten import BUILD_ID, INTERFACE, require_tools_for, running_sum
from tests.support.tools import require

CORES = ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x"]  # one of each instruction set
COMPILERS = ["gcc", "clang"]
LEVELS = ["-O0", "-O1", "-O2", "-O3", "-Os"]
HABITS = ["", "-flto", "-fno-omit-frame-pointer", "-fno-builtin"]
STORM = Path(__file__).parents[1] / "support/storm.c"


def network(seed=0):
    """A layer of each kind that has tuned kernels."""
    net = Network(np.random.default_rng(seed))
    same = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1, "activation": "none"}
    stem = net.conv(net.input((1, 10, 8, 3)), 16, (3, 3), **same)
    x = net.add(stem, net.conv(net.depthwise(stem, 1, kernel=(3, 3), **same), 16, (1, 1), **same), "none")
    x = net.pool(net.conv(x, 16, (3, 3), **same), is_global=False)
    x = net.depthwise(net.conv(x, 13, (1, 1), **same), 1, kernel=(5, 1), **same)
    pooled = net.builder.add(Reshape(shape=(1, 13)), net.pool(x, is_global=True))
    scores = net.dense(pooled, 9, gain=1, activation="none")
    return net.finish(x, scores, net.builder.add(Softmax(), scores))


GRAPH = network()
INPUTS = [random_inputs(np.random.default_rng(seed), GRAPH) for seed in range(2)]
CASES = [tuple(array.tobytes() for array in inputs) for inputs in INPUTS]
EXPECTED = [tuple(array.tobytes() for array in evaluate(GRAPH, inputs)) for inputs in INPUTS]


@cache
def compiled(core):
    require_tools_for(TARGETS[core])
    return build(GRAPH, Options(target=core, name="net", optimize="speed"))


def assert_same_bits(folder, core, compiler, flags, *, is_tuned=True, prologue=""):
    require(*["clang-19"] * (compiler == "clang"))
    built = compiled(core)
    proof = f'#if NET_TUNED != {int(is_tuned)}\n#error "the other kernels were built"\n#endif\n'
    write_files(folder, {name: prologue + text + proof * (name == "net.c") for name, text in built.files.items()})
    result = run_batch(folder, interface_of(built), built.target, CASES, cc=compiler, cflags=flags)
    assert result.outputs == EXPECTED
    return result.stack_bytes


def assert_same_bits_within_the_stack(folder, core, compiler, flags, **keywords):
    stack_bytes = assert_same_bits(folder, core, compiler, flags, **keywords)
    assert stack_bytes <= compiled(core).signature.memory.stack or "-O0" in flags


def matrix():
    """The sample gives each core every level and habit, and both compilers."""
    for numbered in itertools.product(*map(enumerate, (CORES, COMPILERS, LEVELS, HABITS))):
        (i, j, k, m), (core, compiler, level, habit) = zip(*numbered, strict=True)
        if is_soaking() or (j == (i + k) % 2 and m == (i // 2 + k) % 4):
            yield core, compiler, f"{level} {habit}".strip()


@pytest.mark.soak
@pytest.mark.parametrize(("core", "compiler", "flags"), list(matrix()))
def test_every_compiler_and_flag_gives_the_same_bits(tmp_path, core, compiler, flags):
    assert_same_bits_within_the_stack(tmp_path, core, compiler, flags)


def compilers_in_turn(rows):
    """Both for each row when soaking."""
    pairs = itertools.product(enumerate(rows), enumerate(COMPILERS))
    return [(compiler, *row) for (i, row), (j, compiler) in pairs if is_soaking() or i % 2 == j]


@pytest.mark.soak
@pytest.mark.parametrize(
    ("compiler", "core", "flags", "is_tuned"),
    compilers_in_turn(
        [
            ("cortex-m4", "-mfloat-abi=soft", True),
            ("cortex-m7", "-mfloat-abi=softfp", True),
            ("cortex-m55", "-mfloat-abi=softfp", True),
            ("cortex-m55", "-mfloat-abi=soft -DAOTC_PORTABLE", False),  # that ABI turns Helium off
            ("cortex-m33", "-mfloat-abi=soft -D__ARM_FEATURE_MVE=0", True),
            ("cortex-m3", "-D__ARM_FEATURE_MVE=0", True),
            ("rv32imc", "-march=rv32imafc -mabi=ilp32f", True),
        ]
    ),
)
def test_every_float_abi_gives_the_same_bits(tmp_path, compiler, core, flags, is_tuned):
    assert_same_bits_within_the_stack(tmp_path, core, compiler, flags, is_tuned=is_tuned)


def test_helium_code_is_refused_where_its_macro_is_0(tmp_path):
    write_files(tmp_path, compiled("cortex-m55").files)
    flags = ["-mcpu=cortex-m33", "-mthumb", "-D__ARM_FEATURE_MVE=0", "-E", "net.c"]
    assert "compiled for cortex-m55" in call("arm-none-eabi-gcc", *flags, folder=tmp_path, may_fail=True)


def call(*command, folder, may_fail=False):
    require(str(command[0]))
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert bool(done.returncode) == may_fail, done.stderr
    return done.stderr if may_fail else done.stdout


@pytest.mark.soak
@pytest.mark.parametrize(("compiler", "core"), compilers_in_turn([(core,) for core in CORES]))
def test_a_compiler_that_is_not_gnu_gets_the_same_bits_from_the_portable_c(tmp_path, compiler, core):
    headers = "".join(f"#include <{name}.h>\n" for name in ("stddef", "stdint", "string"))
    strict = f'{headers}#pragma GCC diagnostic error "-Wpedantic"\n#undef __GNUC__\n'
    flags = "-fno-tree-vectorize"  # without its macro, the C cannot keep clang from a fault of its own
    assert_same_bits(tmp_path, core, compiler, flags, is_tuned=False, prologue=strict)


@pytest.mark.parametrize("level", ["-O2", "-Os"])
def test_clang_keeps_the_portable_c_right_on_helium(tmp_path, level):
    assert_same_bits_within_the_stack(tmp_path, "cortex-m55", "clang", f"{level} -DAOTC_PORTABLE", is_tuned=False)


def varied_builds():
    """Tuned code for each instruction set, and every family of portable kernels."""
    rng, rounds = np.random.default_rng(0), 6 if is_soaking() else 1
    lstm = Path(__file__).parents[2] / "hil/models/lstm_fused.tflite"
    yield from map(compiled, CORES if is_soaking() else CORES[1:2])
    yield build(lstm, Options(target="host", name="net", stream_input=True))
    for family in arithmetic_cases.ALL * rounds:
        yield build(arithmetic_cases.draw(family, rng), Options(target="host", name="net"))


@pytest.fixture(scope="module")
def varied_sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    for index, built in enumerate(varied_builds()):
        write_files(folder / built.target.name / str(index), built.files)
    return folder


@pytest.mark.soak
def test_the_portable_c_is_c99_with_no_extension(varied_sources):
    write_files(varied_sources / "empty", dict.fromkeys(["math.h", "stddef.h", "stdint.h", "string.h"], ""))
    sources = sorted(varied_sources.glob("*/*/*.c"))
    call("cc", "-std=c99", "-pedantic-errors", "-Wvla", "-Werror", "-fsyntax-only", *sources, folder=varied_sources)
    text = call("cc", "-E", "-P", "-U__GNUC__", "-nostdinc", "-Iempty", *sources, folder=varied_sources)
    assert "net_step" in text and not re.findall(r"\b(?:__\w+|asm|typeof)\b|#\s*pragma", text)


@pytest.mark.soak
def test_cppcheck_finds_nothing(varied_sources):
    checks = ["--enable=warning,performance,portability", "--error-exitcode=1", "--quiet", "--std=c99"]
    arm = ["-D__GNUC__=12", "-D__ARM_ARCH_PROFILE='M'"]
    riscv = ["-D__GNUC__=12", "-D__riscv", "-D__riscv_xlen=32", "-D__riscv_mul"]
    macros = {
        "host": ["-DAOTC_PORTABLE"],
        "cortex-m0plus": [*arm, "-D__ARM_ARCH=6"],
        "cortex-m4": [*arm, "-D__ARM_ARCH=7", "-D__ARM_FEATURE_DSP"],
        "cortex-m55": [*arm, "-D__ARM_FEATURE_MVE=3"],
        "rv32imc": riscv,
        "rv32imc-zve32x": [*riscv, "-D__riscv_zve32x"],
    }
    for core in (core for core in macros if (varied_sources / core).exists()):
        for defines in {tuple(macros[core]), tuple(macros["host"])}:
            call("cppcheck", *checks, "--platform=arm32-wchar_t4", *defines, core, folder=varied_sources)


@pytest.mark.parametrize(("compiler", "core"), compilers_in_turn([(core,) for core in CORES]))
def test_the_header_serves_cpp(tmp_path, compiler, core):
    require(*["clang-19"] * (compiler == "clang"))
    write_files(tmp_path, compiled(core).files)
    caller = '#include "net.h"\nvoid f(void *arena) { *net_input0(arena) = net_quantize_input0(1); net_run(arena); }\n'
    flags = ["-std=c++11", "-pedantic-errors", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-fno-exceptions"]
    (result,) = find_toolchain(TARGETS[core], compiler).compile(
        write_files(tmp_path, {"f.cpp": caller}), tmp_path, flags
    )
    assert {"net_input0", "net_run", "_Z1fPv"} <= Image.read(result).symbols.keys()


THREADS = """
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include "first.h"
#include "second.h"
static const int8_t x[2][FIRST_INPUT0_BYTES] = {INPUTS};
static const int8_t y[2][2][FIRST_OUTPUT1_BYTES] = {OUTPUTS};

static void *work(void *which) {
    const size_t i = (size_t)which;
    void *arena = malloc(FIRST_ARENA_BYTES > SECOND_ARENA_BYTES ? FIRST_ARENA_BYTES : SECOND_ARENA_BYTES);
    for (int turn = 0; turn < 100; turn++) {
        memcpy(first_input0(arena), x[i], sizeof x[i]);
        first_run(arena);
        if (memcmp(first_output1(arena), y[0][i], sizeof y[0][i])) abort();
        memcpy(second_input0(arena), x[i], sizeof x[i]);
        second_run(arena);
        if (memcmp(second_output1(arena), y[1][i], sizeof y[1][i])) abort();
    }
    return arena;
}

int main(void) {
    pthread_t other;
    if (pthread_create(&other, NULL, work, (void *)1)) return 1;
    work(NULL);
    return pthread_join(other, NULL);
}
"""


def test_two_threads_each_run_two_models_in_one_arena(tmp_path):
    def numbers(arrays):
        return ",".join("{" + ",".join(map(str, array.ravel())) + "}" for array in arrays)

    graphs = {"first": GRAPH, "second": network(1)}
    for name, graph in graphs.items():
        write_files(tmp_path, build(graph, Options(target="host", name=name)).files)
    outputs = ",".join("{" + numbers(evaluate(graph, x)[1] for x in INPUTS) + "}" for graph in graphs.values())
    main = THREADS.replace("{INPUTS}", "{" + numbers(x for (x,) in INPUTS) + "}").replace("OUTPUTS}", outputs + "}")
    write_files(tmp_path, {"main.c": main})
    call("cc", "-O1", "-pthread", *tmp_path.glob("*.c"), "-o", "threads", folder=tmp_path)
    call(tmp_path / "threads", folder=tmp_path)


def in_a_storm(firmware, core, cases):
    """The outputs of each case, how many interrupts hit in all, and the image."""
    board = stand_in(TARGETS[core])
    require_tools_for(board.target)
    board = replace(board, directory=STORM.parent, port=(board.port[0], STORM.name))
    files = {**firmware.files, "net.c": "#define net_step calm_step\n" + firmware.files["net.c"]}
    with connect(replace(firmware, files=files), board, Rig(timeout=120)) as (agent, setup):
        inferences = [agent.infer(case) for case in cases]
    assert not any(each.report.overrun for each in inferences)
    return [tuple(each.outputs) for each in inferences], sum(each.report.ticks for each in inferences), setup.image


@pytest.mark.soak
@pytest.mark.parametrize("core", CORES)
def test_an_interrupt_storm_changes_no_bit(core):
    repeats = 20 if is_soaking() else 2
    outputs, interrupts, image = in_a_storm(firmware_of(compiled(core)), core, CASES * repeats)
    print(interrupts, "interrupts")
    assert outputs == EXPECTED * repeats
    assert interrupts > 500 * repeats
    ram = stand_in(TARGETS[core]).ram
    in_ram = [name for name, symbol in image.symbols.items() if 0 <= symbol.address - ram.origin < ram.bytes]
    assert "hits" in in_ram and not [name for name in in_ram if name.startswith("net_")]  # so it is re-entrant


@pytest.mark.parametrize(
    ("core", "store", "load"),
    [("cortex-m4", "str %0, [sp, #-8]", "ldr %0, [sp, #-8]"), ("rv32imc", "sw %0, -4(sp)", "lw %0, -4(sp)")],
)
def test_the_storm_catches_a_kernel_that_keeps_data_beneath_the_stack(core, store, load):
    unsafe = f'int kept = 7; __asm__ volatile("{store}\\n.rept 999\\nnop\\n.endr\\n{load}" : "+r"(kept));'
    firmware = Firmware(running_sum(f"{unsafe} bytes[8 + index] = kept == 7;"), INTERFACE, BUILD_ID)
    assert in_a_storm(firmware, core, [[bytes(4)]])[0] == [(bytes(4),)]
