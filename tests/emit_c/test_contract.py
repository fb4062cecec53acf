"""The emitted files, in other people's builds."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import aotc
from aotc.emit_c.text import comment
from aotc.ops.reference import evaluate
from aotc.targets.cores import TARGETS
from tests.support.graphs import Network, random_inputs
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly
from tests.support.tools import require

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]
ARM_GCC, RISCV_GCC = "arm-none-eabi-gcc", "riscv64-unknown-elf-gcc"


def classifier(seed=0):
    net = Network(np.random.default_rng(seed))
    same = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1}
    stem = net.conv(net.input((1, 10, 6, 3)), 8, (3, 3), **same)
    x = net.add(stem, net.conv(net.depthwise(stem, 1, kernel=(3, 3), **same), 8, (1, 1), **same))
    return net.finish(net.dense(net.pool(x, is_global=True), 5, gain=1))


def emit(directory, graph=None, target="cortex-m4", name="net", **options):
    return aotc.compile(graph or classifier(), directory, target=target, name=name, **options)


def cc(directory, *arguments, compiler="cc"):
    require(compiler)
    return subprocess.run([compiler, *map(str, arguments)], cwd=directory, capture_output=True, text=True, check=False)


def cross_compile(directory, core, *arguments):
    compiler, specs = (ARM_GCC, []) if core.startswith("cortex") else (RISCV_GCC, ["--specs=picolibc.specs"])
    return cc(directory, *specs, *TARGETS[core].cflags.split(), *STRICT, *arguments, compiler=compiler)


def run_main(directory, main, *flags, compiler="cc"):
    source = directory / ("main.c" if compiler == "cc" else "main.cpp")
    source.write_text(main)
    models = [path.name for path in directory.glob("*.c") if path != source]
    assert not (built := cc(directory, *STRICT, "-pedantic", *flags, "-c", *models)).returncode, built.stderr
    linked = cc(directory, "-Wall", "-Werror", source, *directory.glob("*.o"), "-o", "main", compiler=compiler)
    assert not linked.returncode, linked.stderr
    return subprocess.run([directory / "main"], capture_output=True, check=True).stdout


def c_array(array):
    return "{" + ",".join(map(str, array.ravel())) + "}"


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x"])
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("gcc", "-O0"), ("gcc", "-Os -flto"), ("clang", "-O2 -flto"), ("gcc", "-O3 -fno-omit-frame-pointer")],
)
def test_every_build_gives_the_same_bits(core, compiler, flags):
    assert_compiles_exactly(classifier(), core, cc=compiler, cflags=flags)


def test_the_portable_twins_share_the_tuned_plan():
    assert_compiles_exactly(classifier(), "cortex-m4", {"optimize": "ram"}, cflags="-DAOTC_PORTABLE")


@pytest.mark.parametrize(
    ("target", "other"),
    [
        ("cortex-m4", "cortex-m0plus"),
        ("cortex-m4", "cortex-m3"),
        ("cortex-m55", "cortex-m33"),
        ("cortex-m0plus", "cortex-m4"),
        ("rv32imc-zve32x", "rv32imc"),
        ("cortex-m4", "rv32imc"),
    ],
)
def test_building_for_another_core_is_an_error_unless_portable(tmp_path, target, other):
    emit(tmp_path, target=target)
    assert f"compiled for {target}" in cross_compile(tmp_path, other, "-fsyntax-only", "net.c").stderr
    assert not cross_compile(tmp_path, other, "-fsyntax-only", "-DAOTC_PORTABLE", "net.c").returncode


def test_two_models_share_an_arena_on_a_pc_and_from_cpp(tmp_path):
    graphs = {"first": classifier(1), "second": classifier(2)}
    (x,) = random_inputs(np.random.default_rng(0), graphs["first"])
    for name, graph in graphs.items():
        emit(tmp_path, graph, name=name)
    runs = "".join(
        f"memcpy({name}_input0(arena), x, sizeof x); {name}_run(arena); fwrite({name}_output0(arena), 5, 1, stdout);"
        for name in graphs
    )
    main = f"""#include <stdio.h>\n#include <string.h>\n#include "first.h"\n#include "second.h"
        alignas(FIRST_ARENA_ALIGN) static char arena[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES];
        static const int8_t x[] = {c_array(x)};
        int main() {{ {runs} }}"""
    expected = b"".join(evaluate(graph, [x])[0].tobytes() for graph in graphs.values())
    assert run_main(tmp_path, main, compiler="g++") == expected


def test_a_kept_input_survives_and_yield_runs_after_every_step(tmp_path):
    steps = emit(tmp_path, keep_input=True, optimize="ram").signature.steps
    main = """#include <stdio.h>\n#include "net.h"
        static int64_t arena[NET_ARENA_BYTES / 8];
        int yields;
        int main(void) {
            int changed = 0;
            for (int i = 0; i < NET_INPUT0_BYTES; i++) net_input0(arena)[i] = (int8_t)(7 * i);
            net_run(arena);
            for (int i = 0; i < NET_INPUT0_BYTES; i++) changed += net_input0(arena)[i] != (int8_t)(7 * i);
            printf("%d %d %d", NET_INPUT0_PRESERVED, changed, yields);
        }"""
    assert run_main(tmp_path, main, "-DNET_YIELD()={ extern int yields; yields++; }").decode() == f"1 0 {steps}"


def test_rows_can_be_pushed_in_any_portions(tmp_path):
    graph = classifier()
    emit(tmp_path, graph, stream_input=True, optimize="ram")
    (x,) = random_inputs(np.random.default_rng(0), graph)
    main = f"""#include <stdio.h>\n#include "net.h"
        static int64_t arena[NET_ARENA_BYTES / 8];
        static const int8_t x[] = {c_array(x)};
        int main(void) {{
            for (int portion = 1; portion <= NET_INPUT0_ROWS; portion += 3) {{
                net_begin(arena);
                for (int y = 0, left = NET_INPUT0_ROWS; left > 0; y += portion, left -= portion)
                    net_push_rows(arena, x + y * NET_INPUT0_ROW_BYTES, left < portion ? left : portion);
                net_finish(arena);
                fwrite(net_output0(arena), 5, 1, stdout);
            }}
        }}"""
    assert run_main(tmp_path, main) == evaluate(graph, [x])[0].tobytes() * 4


def test_the_header_converts_real_numbers(tmp_path):
    emit(tmp_path, graph_of("input %pixels: int8[4] {scale=0.5, zero_point=-3} %y = relu(%pixels) output %y"))
    main = """#include <stdio.h>\n#include "net.h"
        int main(void) {
            const float reals[] = {0.24f, 0.25f, -0.25f, -1e9f, 64.9f, 1e9f};
            for (int i = 0; i < 6; i++) printf("%d ", net_quantize_input0(reals[i]));
            printf("%g %d", net_dequantize_output0(4), net_input_pixels == net_input0);
        }"""
    assert run_main(tmp_path, main) == b"-3 -2 -4 -128 127 127 3.5 1"


def test_constants_and_kernels_go_to_their_sections_and_the_sizes_told_are_true(tmp_path):
    memory = emit(tmp_path, weights_section=".qspi", kernels_section=".itcm").signature.memory
    assert not cross_compile(
        tmp_path, "cortex-m4", "-O2", "-r", "-nostdlib", "net.c", "net_weights.c", "-o", "all.o"
    ).returncode
    with (tmp_path / "all.o").open("rb") as file:
        elf = ELFFile(file)
        sizes = {section.name: section["sh_size"] for section in elf.iter_sections() if section["sh_flags"] & 2}
        weights = elf.get_section_index(".qspi")
        symbols = list(elf.get_section_by_name(".symtab").iter_symbols())
    assert sum(symbol["st_size"] for symbol in symbols if symbol["st_shndx"] == weights) == memory.constants
    assert sizes[".itcm"] > sizes[".text"] and not sizes[".data"] and not sizes[".bss"]
    assert memory.code_estimate / 2 < sum(sizes.values()) - sizes[".qspi"] <= memory.code_estimate
    assert all(symbol.name.startswith("net_") for symbol in symbols if symbol["st_info"]["type"] == "STT_FUNC")


def test_names_from_the_model_stay_comments(tmp_path):
    name = '*/ #error "x" /* ??/\n\\\n{{ 7 * 7 }} aotc_run é'
    graph = classifier()
    graph = replace(
        graph,
        nodes=tuple(replace(node, origins=(name,)) for node in graph.nodes),
        outputs={name: graph.outputs["out0"]},
    )
    emit(tmp_path, graph)
    assert not cc(tmp_path, *STRICT, "-trigraphs", "-fsyntax-only", "net.c").returncode
    assert "{{ 7 * 7 }} aotc_run" in comment(name) and comment(name) in (tmp_path / "net.c").read_text()
    assert json.loads((tmp_path / "net.json").read_text())["outputs"][0]["name"] == name


def test_the_same_model_gives_the_same_files(tmp_path):
    first, second = (emit(tmp_path / folder).files for folder in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]


def test_equal_constants_are_stored_once():
    def constants(second_seed):
        layers = [
            f"""const %w{i}: int8[64,64] {{scale=0.01, zero_point=0}} = random(seed={seed})
                %t{i + 1} = dense(%t{i}, %w{i}) | requantize(scale=1.0)"""
            for i, seed in enumerate((1, second_seed))
        ]
        graph = graph_of(f"input %t0: int8[1,64] {{scale=0.1, zero_point=0}} {' '.join(layers)} output %t2")
        return assert_compiles_exactly(graph, cflags="-O0").signature.memory.constants

    assert constants(2) - constants(1) == 64 * 64


def test_state_carries_from_run_to_run_even_when_it_only_moves():
    graph = graph_of("""
        input %x: int8[1,4] {scale=0.5, zero_point=0}
        state %newer: int8[1,4] {scale=0.5, zero_point=0} = [1, 2, 3, 4]
        state %older: int8[1,4] {scale=0.5, zero_point=0} = 9
        %y = add(%x, %older, scale=0.7)
        next %newer = %x
        next %older = %newer
        output %y output %older""")
    assert_compiles_exactly(graph, runs=4)


def test_an_output_may_be_a_constant_or_an_input():
    assert_compiles_exactly(graph_of("input %x: int8[3] const %c: int32[2] = [-2147483648, 7] output %c output %x"))
