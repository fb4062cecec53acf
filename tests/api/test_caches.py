"""Boards whose flash is read through a cache."""

import json

import numpy as np
import pytest

import aotc
from aotc.api.devices import firmware_of
from aotc.compiler.pipeline import build
from aotc.device import connect
from aotc.device.image import Image
from aotc.ir import DType, verify
from aotc.ops.fixed_point import Rounding
from aotc.ops.reference import Reference
from aotc.passes.channels.blocks import most_blocks, split_filters
from aotc.passes.fusion import fuse_tails
from aotc.targets.boards import find_board, stand_in_for
from tests.support.commands import aotc_command, saved, three_convolutions
from tests.support.graphs import Network, conv_layer, dense_layer, random_inputs
from tests.support.handwritten import require_tools_for
from tests.support.passes import graph_of
from tests.support.running import assert_emitted_equals_reference, run_emitted

PLAIN = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1, "rounding": Rounding.DOUBLE}
PLAIN |= {"activation": "none", "has_bias": True}
CACHE = "wait_cycles = 100, cache = { bytes = 4096, line_bytes = 16, ways = 8 }"
SECTIONS = 'sections = { code = ".quick", constants = ".near" }'


@pytest.fixture
def board_with(tmp_path):
    def write(core, flash=CACHE, ram=SECTIONS):
        (path := tmp_path / "cached.toml").write_text(
            f'version = 2\ntarget = "{core}"\n'
            f"flash = {{ origin = 0, bytes = 0x10_0000, {flash} }}\n"
            f"ram = {{ origin = 0x2000_0000, bytes = 0x2_0000, {ram} }}\n"
        )
        return str(path)

    return write


def heavy_network():
    """The middle layer has 9 KB of weights, and a residual."""
    net = Network(np.random.default_rng(1))
    x = net.conv(net.input((1, 6, 6, 8)), 32, (3, 3), **PLAIN)
    return net.finish(net.conv(net.add(net.conv(x, 32, (3, 3), **PLAIN), x, "none"), 8, (1, 1), **PLAIN))


def built_for(graph, board, **options):
    return build(graph, aotc.Options(board=board, name="net", **options))


@pytest.mark.parametrize("seed", range(6))
def test_blocks_of_filters_give_the_same_outputs(seed):
    rng = np.random.default_rng(seed)
    make, dtype = (conv_layer, dense_layer)[seed % 2], (DType.INT8, DType.INT16, DType.FLOAT32)[seed % 3]
    graph = fuse_tails(make(rng, channels=5, dtype=dtype, residual=seed < 3, filters=14))
    assert most_blocks(graph.nodes[0]) == 3
    verify(split := split_filters(graph, {graph.nodes[0].output: 3}))
    assert [node.output.shape[-1] for node in split.nodes[:4]] == [8, 4, 2, 14]
    inputs = random_inputs(rng, graph)
    np.testing.assert_allclose(Reference(split).run(inputs)[0], Reference(graph).run(inputs)[0], rtol=1e-6)


def test_sums_with_a_scale_for_each_filter_are_not_cut_into_blocks():
    def blocks(scale):
        weights = f"const %w: int8[8,1] {{ scale={scale} }} = [1, 2, 3, 4, 5, 6, 7, 8]"
        (node,) = graph_of(f"input %x: int8[4,1] {{scale=0.1}}  {weights}  %y = dense(%x, %w)  output %y").nodes
        return most_blocks(node)

    assert (blocks("0.1"), blocks("(0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8), axis=0")) == (2, 1)


@pytest.mark.parametrize("core", ["cortex-m4", "rv32imc"])
def test_planning_for_the_cache_is_exact_faster_and_within_the_limit(board_with, core):
    graph, board = heavy_network(), board_with(core)
    aware = built_for(graph, board, ram_limit="12K").fit.emitter
    metered = assert_emitted_equals_reference(aware, graph, runs=1, metered=True, stepped=False).profile
    unaware = build(graph, aotc.Options(target=core, name="net", ram_limit="12K")).fit.emitter
    unaware.settings = aware.settings
    inputs = [random_inputs(np.random.default_rng(0), graph)]
    assert metered.cycles < 0.9 * run_emitted(unaware, inputs, metered=True, stepped=False).profile.cycles
    assert aware.memory.ram <= 12 << 10
    assert aware.program.plan.cycles == pytest.approx(metered.cycles, rel=0.15)


def test_a_small_data_cache_gets_weights_staged_in_the_arena():
    emitter = built_for(graph := heavy_network(), "nucleo-f446re", optimize="speed").fit.emitter
    assert emitter.program.plan.staged
    assert "NET_CODE_IN_RAM void" not in emitter.files["net.c"]  # code is slower there
    assert_emitted_equals_reference(emitter, graph, runs=1)
    assert_emitted_equals_reference(emitter, graph, runs=1, cflags="-DAOTC_PORTABLE -O1")


@pytest.mark.parametrize("options", [{"optimize": "ram"}, {"optimize": "size"}])
def test_lean_goals_spend_no_ram_on_stalls(options):
    emitter = built_for(heavy_network(), "pico", **options).fit.emitter
    assert (emitter.memory.copied, emitter.program.plan.staged) == (0, frozenset())


def test_what_is_copied_to_ram_is_linked_there_and_counted(board_with, tmp_path):
    board = board_with("cortex-m0plus")
    built, emulated = built_for(three_convolutions(), board, ram_limit="32K"), stand_in_for(find_board(board))
    require_tools_for(built.target)
    image = Image.read(connect.build(firmware_of(built), emulated, tmp_path)[0])
    own = [each for name, each in image.symbols.items() if name.startswith("net_")]
    in_ram = [each for each in own if each.address >= emulated.ram.origin]
    assert {each.is_function for each in in_ram} == {True, False}
    assert 0.95 * built.signature.memory.copied < sum(each.bytes for each in in_ram) <= built.signature.memory.copied
    assert image.ram_bytes > built.signature.memory.copied + built.signature.memory.arena


def test_sections_that_the_user_names_are_left_to_them():
    options = {"ram_limit": "32K", "weights_section": ".far", "kernels_section": ".tcm"}
    assert built_for(three_convolutions(), "pico", **options).signature.memory.copied == 0


def test_an_image_keeps_everything_in_its_slot(tmp_path):
    model, options = saved(three_convolutions(), tmp_path / "m.aotc"), ("--board", "pico", "--ram-limit", "32K")
    assert built_for(model, "pico", ram_limit="32K").signature.memory.copied
    assert aotc_command("image", model, "--slot", "0x20000:32K", "-o", tmp_path, *options).status == 0
    assert aotc_command("verify", model, "--image", *tmp_path.glob("*.img"), "--cases", 1, *options).status == 0


def test_profile_shows_each_layer_s_stalls(board_with, tmp_path):
    """Each of these layers has one kernel, so the waits change no choice."""
    graph = graph_of("""input %x: int32[1,6,9,40]  %y = reduce_max(%x, axes=(3), keep_dims=true)
        %z = tile(%y, repeats=(1, 1, 1, 150))  output %z""")
    model = saved(graph, tmp_path / "m.aotc")
    slow, bare = (
        json.loads(aotc_command("profile", model, "--optimize", "size", "--json", *where).stdout)
        for where in (("--board", board_with("cortex-m4", flash="wait_cycles = 3")), ("--target", "cortex-m4"))
    )
    assert bare["stalls"] is None
    assert all(layer["stalls"] > 0 for layer in slow["layers"])
    assert [x["count"] - x["stalls"] for x in slow["layers"]] == [x["count"] for x in bare["layers"]]
    assert "Stalls" in aotc_command("profile", model, "--board", "pico").stdout
