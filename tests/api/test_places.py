"""Models in two RAMs, with weights behind a driver, and in sections of a board's other memories."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest

import aotc
from aotc import BudgetError, InputError, Options, ToolError
from aotc import builder as b
from aotc.compiler.pipeline import build
from aotc.device.image import Image
from aotc.ops.reference import Reference
from aotc.plan import InvalidPlanError, check_plan
from aotc.targets import boards
from aotc.targets.boards import find_board
from tests.api.test_projects import built as built_project
from tests.api.test_projects import call, line_for_zeros, printed_lines
from tests.support.graphs import random_inputs
from tests.support.handwritten import require_tools_for
from tests.support.passes import graph_of
from tests.support.running import assert_compiles_exactly

MODEL = graph_of("""
    input %x: int8[1,12,8,4] {scale=0.05, zero_point=-3}
    const %a: int8[16,3,3,4] {scale=0.004} = random(seed=1)
    const %b: int8[16,3,3,16] {scale=0.001} = random(seed=2)
    const %c: int8[24,128] {scale=0.002} = random(seed=3)
    %p = conv2d(%x, %a, padding=((1, 1), (1, 1))) | requantize(scale=0.1)
    %q = conv2d(%p, %b, padding=((1, 1), (1, 1))) | requantize(scale=0.1)
    %r = add(%q, %p, scale=0.15)
    %s = max_pool(%r, size=(3, 4), strides=(3, 4))
    %t = reshape(%s, shape=(1, 128))
    %y = dense(%t, %c) | requantize(scale=0.3)
    output %y""")
# In each emulated machine: four stretches of RAM that its board leaves free, and addresses at which a read faults.
MACHINES = {"mps2-an386": (0x2100_0000, 0x9000_0000), "virt": (0x8400_0000, 0x0800_0000)}
STRETCH = 0x10_0000
DRIVER = """#include "aotc_board.h"
    void board_read_spi(void *to, uint32_t offset, uint32_t bytes) {{
        for (uint32_t i = 0; i < bytes; i++) ((uint8_t *)to)[i] = ((volatile uint8_t *){origin}u)[offset + i] ^ {key};
    }}"""


def board_file(folder, machine, flash_bytes=None, loaded=None):
    free, nowhere = MACHINES[machine]
    require_tools_for(find_board(machine).target)
    text = (boards._SHIPPED / f"{machine}.toml").read_text().partition("\n[memories.")[0]
    text = re.sub(r"version = \d", "version = 2", text)
    if flash_bytes:
        text = re.sub(r"(flash = .*bytes = )\w+", rf"\g<1>{flash_bytes}", text)
    if loaded:
        loader = f"loader,file={loaded.as_posix()},addr={free + 3 * STRETCH},force-raw=on"
        text = text.replace("qemu = [", f'qemu = ["-device", "{loader}", ')
    memories = {
        "tcm": (free, 4096, 'sections = { code = ".itcm", arena = ".dtcm" }'),
        "psram": (free + STRETCH, STRETCH, 'sections = { arena = ".psram" }\nwait_cycles = 8'),
        "qspi": (free + 2 * STRETCH, STRETCH, 'sections = { constants = ".qspi" }\npersistent = true'),
        "spi": (nowhere, STRETCH, 'sections = { constants = ".spi" }\nmapped = false'),
        "roomy": (
            free + 4 * STRETCH,
            STRETCH,
            'sections = { code = ".roomy", constants = ".roomy", arena = ".roomy" }',
        ),
    }
    tables = (f"[memories.{name}]\norigin = {at}\nbytes = {n}\n{rest}\n" for name, (at, n, rest) in memories.items())
    (path := folder / "lab.toml").write_text(text + "".join(tables))
    return str(path)


def homes(elf, board, pattern):
    """The memories that hold the symbols of such names."""
    symbols = (each for name, each in Image.read(elf).symbols.items() if re.search(pattern, name) and each.bytes)
    memories = find_board(board).all_memories.items()
    return {name for each in symbols for name, memory in memories if memory.origin <= each.address < memory.end}


@pytest.mark.parametrize(
    ("machine", "options"),
    [("mps2-an386", {"arenas": ["tcm=1K", "ram"]}), ("virt", {"arenas": "ram=1K,psram", "stream_input": True})],
)
def test_a_model_verifies_from_two_rams(tmp_path, machine, options):
    options = Options(board=board_file(tmp_path, machine), **options)
    memory = aotc.compile(MODEL, tmp_path / "out", options).signature.memory
    assert 256 < memory.fast_arena <= 1024 and memory.slow_arena > 256
    assert aotc.verify(MODEL, None, options, cases=1)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_model_verifies_with_weights_that_only_the_hook_can_reach(tmp_path, machine):
    assert aotc.verify(MODEL, board=board_file(tmp_path, machine), weights_section=".spi", fetch_weights="1K", cases=1)


def test_a_project_fetches_through_the_users_driver(tmp_path):
    """The flash chip is a scrambled copy at another address. Where the weights are linked, a read faults."""
    (free, nowhere), chip, folder = MACHINES["mps2-an386"], tmp_path / "chip.bin", tmp_path / "project"
    options = Options(board=board_file(tmp_path, "mps2-an386", loaded=chip), weights_section=".spi", arenas="tcm,ram")
    assert "spi is not mapped" in "".join(aotc.project(MODEL, folder, options, format="make").notes)

    def verify_with(origin, key):
        (folder / "src/driver.c").write_text(DRIVER.format(origin=origin, key=key))
        call(["make", "build/firmware.bin", "build/spi.bin"], folder)
        chip.write_bytes(bytes(each ^ 0x55 for each in (folder / "build/spi.bin").read_bytes()))
        return aotc.verify(MODEL, None, options, elf=str(folder / "build/firmware.elf"), cases=1)

    assert verify_with(free + 3 * STRETCH, 0x55)
    assert (folder / "build/firmware.bin").stat().st_size < 32 << 10
    assert homes(folder / "build/firmware.elf", options.board, "memory_in_tcm") == {"tcm"}
    with pytest.raises(ToolError, match="HardFault"):
        verify_with(nowhere, 0)


def test_a_project_places_every_section(tmp_path):
    board = board_file(tmp_path, "virt")
    by_model = {
        "one": Options(board=board, weights_section=".qspi.one", kernels_section=".roomy", arenas="roomy=1K,ram"),
        "two": Options(board=board, weights_section=".psram", kernels_section=".astray"),
    }
    project = aotc.project([(name, MODEL) for name in by_model], tmp_path / "p", format="make", by_model=by_model)
    assert [note[:4] for note in project.notes if "counts as internal flash" in note] == ["two:"] * 2
    elf = built_project(tmp_path / "p", "make")
    assert homes(elf, board, "^one_.*_tuned") == {"qspi"}
    assert homes(elf, board, "^one_.*_[0-9a-f]{6}$") == homes(elf, board, "memory_in_roomy") == {"roomy"}
    assert homes(elf, board, "^two_") == {"flash"}
    assert printed_lines(board, elf, 2) == [line_for_zeros(name, MODEL) for name in by_model]


def test_external_weights_do_not_count_against_the_internal_flash(tmp_path):
    options = Options(board=board_file(tmp_path, "mps2-an386", flash_bytes=4096))
    with pytest.raises(BudgetError, match="bytes of flash"):
        aotc.compile(MODEL, tmp_path / "out", options)
    memory = aotc.compile(MODEL, tmp_path / "out", options, weights_section=".qspi").signature.memory
    assert memory.external == memory.constants > 4096 and memory.flash_estimate == memory.code_estimate


def recurrent():
    rng = np.random.default_rng(0)
    own, recurrent = rng.normal(0, 0.3, (24, 2)), rng.normal(0, 0.3, (24, 8))

    def step(x, hidden):
        return b.gru_cell(b.dense(x, own), b.dense(hidden, recurrent), hidden)

    return b.model(b.loop(step, [b.input("xs", (1, 40, 2), "float32")], [np.zeros((1, 8))]))


def fetched_sizes(graph, folder, **options):
    """The bytes of each call of the hook in one run, and those that are stored for it."""
    built = build(graph, Options(target="host", name="net", **options))
    for name, text in built.files.items():
        (folder / name).write_text(text)
    (folder / "main.c").write_text("""#include <stdio.h>\n#include <string.h>\n#include "net.h"
        void net_fetch(void *to, const void *from, uint32_t bytes) { memcpy(to, from, bytes), printf("%u ", bytes); }
        static uint64_t arena[NET_ARENA_BYTES / 8];
        int main(void) { net_begin(arena); while (net_next_row(arena)) {} }""")
    call(["cc", "main.c", "net.c", "net_weights.c", "-lm"], folder)
    sizes = list(map(int, call([str(folder / "a.out")], folder).split()))
    assert sum(sizes) == built.fit.emitter.fetched_bytes
    return sizes, built


@pytest.mark.parametrize("graph", [MODEL, recurrent()], ids=["bands", "steps"])
def test_each_weight_is_fetched_once_and_a_share_at_a_time(tmp_path, graph):
    sizes, built = fetched_sizes(graph, tmp_path, fetch_weights=1500, stream_input=True)
    assert len(built.program.plan.steps) > len(built.program.lowered.tasks)
    stored = built.fit.emitter.weights_section_bytes  # layers may share a small array, which each then fetches
    assert stored <= sum(sizes) < 1.1 * stored and max(sizes) <= 1500


def test_a_large_layer_never_has_all_its_weights_in_ram():
    graph = graph_of("""input %x: int8[1,256] {scale=0.05}  const %w: int8[200,256] {scale=0.002} = random(seed=3)
        %y = dense(%x, %w) | requantize(scale=0.3)  output %y""")
    memory = assert_compiles_exactly(graph, "cortex-m4", {"fetch_weights": "4K"}, runs=1).signature.memory
    assert memory.constants > 50 << 10 and memory.arena < 5.5 * 1024


@pytest.mark.parametrize("share", [256, 4096])
def test_a_loop_is_right_whether_or_not_it_holds_its_weights(share):
    built = assert_compiles_exactly(recurrent(), options={"fetch_weights": share, "arenas": 128, "stream_input": True})
    assert ("at every step" in "".join(built.notes)) == (share == 256)


def test_the_busy_rows_go_in_the_fast_arena_and_the_checker_keeps_them_there():
    program = build(MODEL, Options(target="cortex-m4", arenas="2K")).program
    problem, plan = program.lowered.problem, program.plan
    busiest = max(plan.scratch_offsets, key=lambda index: problem.layers[index].cycles(problem.layers[index].rows))
    assert busiest not in plan.in_slow
    highest = max(
        plan.in_slow & set(problem.buffers), key=lambda buffer: plan.row_offsets[buffer].max() + buffer.row_bytes
    )
    moved = {**plan.row_offsets, highest: plan.row_offsets[highest] + 8}
    with pytest.raises(InvalidPlanError, match="outside its arena"):
        check_plan(problem, replace(plan, row_offsets=moved))
    assert build(MODEL, Options(target="cortex-m4", arenas="64K")).signature.memory.slow_arena == 8


def test_profile_models_the_waits_of_the_slow_ram_and_steps_through_the_fetches(tmp_path):
    options = Options(board=board_file(tmp_path, "virt"), weights_section=".spi", stream_input=True)
    cramped, roomy = (aotc.profile(MODEL, None, options, arenas=f"ram={size},psram") for size in ("512", "64K"))
    assert cramped.stalls > roomy.stalls == 0
    assert sum(layer.weight_bytes for layer in roomy.layers) >= 16 * 9 * 20 + 24 * 128


def test_a_board_that_qemu_lacks_verifies_with_its_memories_in_a_stand_in():
    require_tools_for(find_board("nucleo-h743zi").target)
    assert aotc.verify(MODEL, board="nucleo-h743zi", arenas="ram=1K,axi", kernels_section=".itcm", cases=1)


def test_the_bindings_take_two_arenas_and_the_hook(tmp_path):
    aotc.compile(
        MODEL, tmp_path, target="host", name="net", arenas="1K", fetch_weights="2K", bindings="cpp,rust,python"
    )
    (x,) = random_inputs(np.random.default_rng(0), MODEL)
    values, expected = str(x.ravel().tolist())[1:-1], list(map(str, Reference(MODEL).run([x])[0].ravel()))
    (tmp_path / "main.cpp").write_text(f"""#include <cstdio>\n#include "net.hpp"
        int main() {{
            static net_model::FastArena fast; static net_model::SlowArena slow; net_model::Output0 y;
            net_model(fast, slow).run({{{values}}}, y);
            for (int value : y) std::printf("%d ", value);
        }}""")
    call(["cc", "-c", "net.c", "net_weights.c"], tmp_path)
    call(["g++", "-std=c++17", "-Wall", "main.cpp", "net.o", "net_weights.o"], tmp_path)
    assert call([str(tmp_path / "a.out")], tmp_path).split() == expected
    script = f"import net, numpy; print(*net.Model().run(numpy.int8([{values}]).reshape({x.shape})).ravel())"
    assert call([sys.executable, "-c", script], tmp_path).split() == expected
    (tmp_path / "net-rs/examples").mkdir()
    (tmp_path / "net-rs/examples/score.rs").write_text(f"""use net_model::*;
        fn main() {{
            let (mut fast, mut slow) = ([0; FAST_ARENA_WORDS], [0; SLOW_ARENA_WORDS]);
            Model::new(&mut fast, &mut slow).run(&[{values}]).iter().for_each(|value| print!("{{value}} "));
        }}""")
    assert call(["cargo", "run", "--offline", "-q", "--example", "score"], tmp_path / "net-rs").split() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arenas": "16K"}, "name the fast memory and then the slow one"),
        ({"arenas": "ram,psram"}, "needs a size"),
        ({"arenas": "tcm,psram"}, "One of them is ram"),
        ({"arenas": "qspi,ram"}, "for an arena"),
        ({"arenas": "tcm=8K,ram"}, "tcm has only 4,096 bytes"),
        ({"arenas": "tcm=0,ram"}, "of no use"),
        ({"arenas": "tcm,ram", "target": "cortex-m4"}, "Give their --board"),
        ({"arenas": "tcm,ram", "board": "microbit"}, "no second RAM"),
        ({"fetch_weights": 0}, "at least 256 bytes"),
        ({"fetch_weights": "much"}, "not a size"),
    ],
)
def test_bad_places_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        aotc.compile(MODEL, tmp_path / "out", Options(board=board_file(tmp_path, "virt")), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arenas": "tcm,ram"}, "describes one arena"),
        ({"fetch_weights": "1K"}, "cannot call the firmware's driver"),
        ({"weights_section": ".spi"}, "together in its slot"),
        ({"kernels_section": ".itcm"}, "together in its slot"),
    ],
)
def test_an_image_refuses_what_it_cannot_do(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        aotc.image(MODEL, tmp_path / "out", board=board_file(tmp_path, "virt"), slot="0x80080000:64K", **options)
