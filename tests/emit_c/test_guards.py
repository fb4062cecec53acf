"""Builds that break what the kernels assume, and files that do not belong together."""

import itertools
import subprocess
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from aotc import builder as b
from aotc.api.devices import interface_of
from aotc.compiler.pipeline import build
from aotc.device.batch import run_batch
from aotc.device.image import Image
from aotc.device.templates import write_files
from aotc.device.toolchain import STRICT_C, find_toolchain
from aotc.errors import ToolError
from aotc.ir import DType
from aotc.ops.movement import Concat, Pad
from aotc.ops.reference import evaluate
from aotc.ops.tail import Requantize
from aotc.options import Options
from aotc.targets.cores import TARGETS
from tests.support.commands import accumulator, float_classifier, three_convolutions
from tests.support.fuzz import is_soaking
from tests.support.graphs import Network, random_inputs
from tests.support.handwritten import require_tools_for
from tests.support.running import assert_compiles_exactly, assert_emitted_equals_reference
from tests.support.tools import require

HOOKS = Path(__file__).parents[1] / "support/instrumentation.S"
SAME = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1, "activation": "none"}


def odd_network():
    """Its pixels and rows start at every alignment."""
    net = Network(np.random.default_rng(0))
    x = net.input((1, 7, 5, 7))
    padded = net.builder.add(Pad(padding=((0, 0), (0, 0), (1, 1), (0, 0))), x)
    odd = net.depthwise(x, 1, kernel=(5, 5), **SAME), net.builder.add(Concat(axis=3), padded, padded, padded)
    x = net.conv(net.conv(x, 7, (3, 3), **SAME), 16, (1, 1), **SAME)
    wide = net.builder.add(Requantize(scale=0.001, zero_point=300, dtype=DType.INT16), x)
    wide = net.builder.add(Pad(padding=((0, 0), (1, 0), (0, 1), (0, 0))), wide)
    return net.finish(*odd, wide, net.dense(net.pool(x, is_global=True), 5, gain=1, activation="none"))


GRAPH = odd_network()
INPUTS = random_inputs(np.random.default_rng(0), GRAPH)
EXPECTED = tuple(array.tobytes() for array in evaluate(GRAPH, INPUTS))


@cache
def compiled(core):
    require_tools_for(TARGETS[core])
    return build(GRAPH, Options(target=core, name="net"))


def toolchain(core, compiler, flags):
    require(*["clang-19"] * (compiler == "clang"))
    return find_toolchain(TARGETS[core], compiler, flags)


def expecting(built, *, is_tuned):
    proof = f'#if NET_TUNED != {int(is_tuned)}\n#error "the other kernels were built"\n#endif\n'
    return built.files | {"net.c": built.files["net.c"] + proof}


def write_expecting(folder, core, *, is_tuned):
    return write_files(folder, expecting(compiled(core), is_tuned=is_tuned))


def outputs_of(folder, core, compiler, flags, link=()):
    toolchain(core, compiler, flags)
    built, case = compiled(core), [array.tobytes() for array in INPUTS]
    return run_batch(folder, interface_of(built), built.target, [case], cc=compiler, cflags=flags, link=link).outputs[0]


INSTRUMENTING = [
    "-fstack-protector-all",
    "-fprofile-arcs",
    "-finstrument-functions",
    "-pg",
    "-fsanitize-coverage=trace-pc",
    "-fstack-check",
]


def instrumented_builds():
    """All flags at once, since any one that gets into a kernel spoils it. Soaking also tries each alone."""
    cores = ["cortex-m4", "rv32imc", *["cortex-m0plus", "cortex-m55", "rv32imc-zve32x"] * is_soaking()]
    flags = [" ".join(INSTRUMENTING), *[*INSTRUMENTING, f"-O0 {' '.join(INSTRUMENTING)}"] * is_soaking()]
    yield from itertools.product(cores, ["gcc", "clang"], flags)
    for core, compiler in (("cortex-m4", "gcc"), ("rv32imc", "gcc"), ("rv32imc", "clang")):
        yield core, compiler, "-fpatchable-function-entry=4,2" + " -fzero-call-used-regs=used-gpr" * (compiler == "gcc")
    yield "cortex-m85", "clang", "-mbranch-protection=standard"


@pytest.mark.soak
@pytest.mark.parametrize(("core", "compiler", "flags"), list(instrumented_builds()))
def test_instrumentation_stays_out_of_the_assembly(tmp_path, core, compiler, flags):
    write_expecting(tmp_path, core, is_tuned=True)
    assert outputs_of(tmp_path, core, compiler, flags, [HOOKS]) == EXPECTED


@pytest.mark.parametrize(
    ("core", "compiler", "flags", "is_tuned"),
    [
        ("cortex-m4", "gcc", "-mno-unaligned-access", False),
        ("cortex-m4", "clang", "-mno-unaligned-access -Os", False),
        ("cortex-m55", "gcc", "-mno-unaligned-access -O3", False),
        ("cortex-m3", "gcc", "-mno-unaligned-access", True),
        ("cortex-m33-nodsp", "clang", "-mno-unaligned-access", True),
        ("cortex-m23", "gcc", "", True),
        ("cortex-m4", "gcc", "-mfloat-abi=soft", True),
        ("cortex-m4", "gcc", "-mfloat-abi=softfp", True),
        ("cortex-m55", "gcc", "-mcpu=cortex-m55+nomve.fp", True),
        ("rv32imafc", "gcc", "-mabi=ilp32", True),
        ("rv32imafc", "gcc", "-march=rv32imafdc -mabi=ilp32d", True),
        ("rv32imc-zve32x", "gcc", "-march=rv32imc_zicsr_zve32x", False),
        ("rv32imc-zve32x", "clang", "-march=rv32imc_zicsr_zve32x_zvl64b", False),
        ("rv32imc-zve32x", "gcc", "-march=rv32imc_zicsr_zve64x_zvl128b", True),
    ],
)
def test_a_build_gets_only_kernels_whose_assumptions_it_meets(tmp_path, core, compiler, flags, is_tuned):
    write_expecting(tmp_path, core, is_tuned=is_tuned)
    assert outputs_of(tmp_path, core, compiler, flags) == EXPECTED


@cache
def compiled_float(core):
    require_tools_for(TARGETS[core])
    built = build(float_classifier(), Options(target=core, name="net", optimize="speed"))
    assert all(choice.best.instruction_set for choice in built.program.lowered.choices)
    return built


@pytest.mark.parametrize(
    ("core", "compiler", "flags", "is_tuned"),
    [
        *((core, "clang", "", True) for core in ("cortex-m4", "cortex-m55", "rv32imafc")),
        *((core, "gcc", "", True) for core in ("cortex-m7", "cortex-m33", "cortex-m85")),
        ("cortex-m4", "gcc", "-mfloat-abi=soft", False),
        ("cortex-m4", "clang", "-mfloat-abi=soft", False),
        ("cortex-m55", "gcc", "-mcpu=cortex-m55+nomve.fp", False),
        ("cortex-m55", "clang", "-mcpu=cortex-m55+nomve.fp", False),
        ("rv32imafc", "gcc", "-march=rv32imafdc -mabi=ilp32d", False),
        # No float is passed to a tile or returned by one, and all are aligned.
        ("cortex-m4", "gcc", "-mfloat-abi=softfp -mno-unaligned-access", True),
        ("cortex-m55", "gcc", "-mfloat-abi=softfp -mno-unaligned-access", True),
        ("rv32imafc", "gcc", "-mabi=ilp32", True),
    ],
)
def test_a_build_gets_only_float_tiles_whose_assumptions_it_meets(core, compiler, flags, is_tuned):
    toolchain(core, compiler, flags)
    built = compiled_float(core)
    with mock.patch.dict(built.fit.emitter.files, expecting(built, is_tuned=is_tuned)):
        assert_emitted_equals_reference(built.fit.emitter, built.graph, cc=compiler, cflags=flags)


@pytest.mark.parametrize("core", ["cortex-m0plus", "rv32imc"])
def test_portable_float_layers_keep_within_the_stack_bound_when_unrolled(core):
    require("clang-19")
    x, rng = b.input("x", (1, 9, 9, 11), "float32"), np.random.default_rng(0)
    graph = b.model([b.conv2d(x, rng.normal(size=shape)) for shape in ((9, 3, 3, 11), (7, 1, 1, 11))])
    assert_compiles_exactly(graph, core, cc="clang", cflags="-O3")


def test_the_batch_traps_unaligned_access_where_the_flags_rule_it_out(tmp_path):
    forced = {name: f"#define __ARM_FEATURE_UNALIGNED 1\n{text}" for name, text in compiled("cortex-m4").files.items()}
    write_files(tmp_path, forced)
    with pytest.raises(ToolError, match="Fault"):
        outputs_of(tmp_path, "cortex-m4", "gcc", "-mno-unaligned-access")


@pytest.mark.parametrize(
    ("core", "compiler", "flags", "need"),
    [
        ("cortex-m0plus", "clang", "-frwpi", "r9"),
        ("cortex-m4", "clang", "-fropi -frwpi", "r9"),
        ("cortex-m55", "clang", "-mbig-endian", "little-endian"),
        ("rv32imc", "gcc", "-mbig-endian", "little-endian"),
        ("rv32imc", "clang", "-mabi=ilp32e", "ilp32e"),
    ],
)
def test_a_build_that_gets_the_portable_c_is_told_why(tmp_path, core, compiler, flags, need):
    write_expecting(tmp_path, core, is_tuned=False)
    command = [*toolchain(core, compiler, flags).command, *STRICT_C, "-fsyntax-only", tmp_path / "net.c"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not done.returncode and "built as portable C" in done.stderr and need in done.stderr, done.stderr


def test_a_big_endian_core_gets_the_same_values(tmp_path):
    unicorn = pytest.importorskip("unicorn")
    main = """#include <stddef.h>\n#include "net.h"
        void *memcpy(void *to, const void *from, size_t n) { while (n--) n[(char *)to] = n[(char *)from]; return to; }
        void *memset(void *to, int byte, size_t n) { while (n--) n[(char *)to] = (char)byte; return to; }"""
    write_expecting(tmp_path, "cortex-m4", is_tuned=False)
    write_files(tmp_path, {"library.c": main})
    command = toolchain("cortex-m4", "gcc", "-mbig-endian -mfloat-abi=soft -ffreestanding -nostdlib").command
    subprocess.run([*command, "-Wl,-enet_run", *tmp_path.glob("*.c"), "-o", tmp_path / "elf"], check=True)
    image, arm, arena, top = Image.read(tmp_path / "elf"), unicorn.arm_const, 1 << 19, 1 << 20
    core = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_ARMBE8)
    core.mem_map(0, top)
    for address, data in image.segments:
        core.mem_write(address, data)

    def call(function):
        for register, value in ((arm.UC_ARM_REG_R0, arena), (arm.UC_ARM_REG_SP, top), (arm.UC_ARM_REG_LR, 1)):
            core.reg_write(register, value)
        core.emu_start(image.symbols[function].address | 1, 0)
        return core.reg_read(arm.UC_ARM_REG_R0)

    core.mem_write(call("net_input0"), INPUTS[0].tobytes())
    call("net_run")
    expected = [each.astype(each.dtype.newbyteorder(">")).tobytes() for each in evaluate(GRAPH, INPUTS)]
    assert [core.mem_read(call(f"net_output{i}"), len(each)) for i, each in enumerate(expected)] == expected


@pytest.mark.parametrize(
    ("core", "flags", "message"),
    [
        ("rv32imc", "--target=riscv32 -march=rv32emc", "compiled for rv32imc"),
        ("host", "--target=msp430", "32-bit int"),
    ],
)
def test_a_core_that_cannot_run_the_code_is_an_error(tmp_path, core, flags, message):
    require("clang-19")
    write_files(tmp_path, compiled(core).files)
    command = ["clang-19", *flags.split(), "-ffreestanding", "-fsyntax-only", tmp_path / "net.c"]
    assert message in subprocess.run(command, capture_output=True, text=True, check=False).stderr


def link(folder, compiler, flags, code, weights, weights_flags=()):
    """Each C file is built beside its own header."""
    tools, objects = toolchain("cortex-m4", compiler, flags), []
    for name, built, own_flags in (("net.c", code, ()), ("net_weights.c", weights, weights_flags)):
        write_files(folder / name, built.files)
        objects += tools.compile([folder / name / name], folder, own_flags)
    return tools.link(objects, folder / "elf", ["-Wl,--gc-sections", "-Wl,--entry=net_run", "-Wl,-u,net_run"])


@pytest.mark.parametrize(("compiler", "flags"), [("gcc", ""), ("gcc", "-flto"), ("clang", "-flto")])
def test_code_links_only_with_its_own_weights(tmp_path, compiler, flags):
    require_tools_for(TARGETS["cortex-m4"])

    def dense(seed):
        net = Network(np.random.default_rng(seed))
        graph = net.finish(net.dense(net.input((1, 8)), 4, gain=1, activation="none", has_bias=True))
        return build(graph, Options(target="cortex-m4", name="net"))

    first, retrained = dense(0), dense(1)
    assert "net_run" in Image.read(link(tmp_path, compiler, flags, first, first)).symbols
    for weights, weights_flags in ((retrained, ()), (first, ["-DAOTC_PORTABLE"])):
        with pytest.raises(ToolError, match=f"undefined.*_0x{first.signature.build_id:08x}u_tuned1"):
            link(tmp_path, compiler, flags, first, weights, weights_flags)


@pytest.mark.parametrize("name", ["net.c", "net_weights.c"])
def test_a_stale_header_is_an_error(tmp_path, name):
    old, new = (build(graph, Options(target="host", name="net")) for graph in (accumulator(), three_convolutions()))
    write_files(tmp_path, new.files | {"net.h": old.files["net.h"]})
    with pytest.raises(ToolError, match="header is from another compile"):
        toolchain("host", "gcc", "").compile([tmp_path / name], tmp_path)
