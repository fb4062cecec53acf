import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import aotc
from aotc.api.devices import open_device
from aotc.api.tracing import trace
from aotc.api.verifying import verify_build
from aotc.compiler.pipeline import build
from aotc.data import generate_cases
from aotc.device.native import native_link
from aotc.device.qemu import qemu_link
from aotc.ir import DType, GraphBuilder, TensorType
from aotc.ops.binary import Mul
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.softmax import Softmax
from aotc.targets.boards import find_board, shipped_boards, stand_in
from aotc.targets.cores import TARGETS
from tests.support.commands import LAYERS, accumulator, three_convolutions
from tests.support.firmware import agent_image, flip_one_bit, patch_image
from tests.support.graphs import Network, branching_network
from tests.support.handwritten import require_tools_for
from tests.support.proxy import Noise, proxy
from tests.support.tools import require

MODEL = three_convolutions()
DIGITS = Path(__file__).parents[2] / "examples/digits"


def verify(model=MODEL, data=None, **options):
    require_tools_for(find_board(options["board"]).target if "board" in options else TARGETS[options["target"]])
    return aotc.verify(model, data, **options)


@pytest.mark.parametrize("board", [board.name for board in shipped_boards() if board.qemu])
def test_every_emulated_board_verifies_over_a_socket(board):
    result = verify(board=board)
    assert (bool(result), result.cases, result.is_exact, result.counter) == (True, 3, True, "instructions")
    assert 0 < result.stack_bytes < 1024
    assert 2000 < result.count < 2_000_000


@pytest.mark.skipif(sys.platform == "win32", reason="needs pseudo-terminals")
def test_a_pty_gives_the_same_count_as_a_socket():
    by_pty, by_socket = (verify(board="mps2-an386", port=port) for port in ("pty", None))
    assert by_pty
    assert by_pty.count == pytest.approx(by_socket.count, abs=5)


def test_the_users_compiler_and_flags_are_used():
    require("clang-19")
    slow, fast = (
        verify(target="cortex-m0plus", cc="clang", cflags="-O0 -DAOTC_PORTABLE"),
        verify(target="cortex-m0plus"),
    )
    assert slow and "clang" in slow.compiler
    assert slow.count > 1.2 * fast.count


def test_a_board_with_no_emulator_says_that_only_its_core_ran():
    result = verify(board="nucleo-f401re")
    assert result and "only its core was emulated" in str(result)


@pytest.mark.parametrize("independent", [False, True])
def test_a_model_with_state_runs_a_sequence(independent):
    data = np.full((3, 1, 4), accumulator().inputs[0].type.scale * 2)
    assert verify(accumulator(), data, target="cortex-m3", independent=independent)
    sums = aotc.run(accumulator(), data, target="host", independent=independent).outputs["sum"]
    np.testing.assert_array_equal(sums, aotc.run(accumulator(), data, independent=independent).outputs["sum"])
    assert len(np.unique(sums)) == (1 if independent else 3)


@pytest.mark.parametrize("stream_input", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_stepping_a_sound_schedule_blames_no_layer(seed, stream_input):
    require("cc")
    graph = branching_network(np.random.default_rng(seed), dead_share=0.2)
    built = build(graph, aotc.Options(target="host", optimize="ram", stream_input=stream_input))
    with open_device(built) as (agent, _):
        assert trace(built, agent, [generate_cases(graph.inputs, 1).case(0)]) is None


def test_a_fused_layer_that_is_computed_in_parts_is_traced():
    net = Network(np.random.default_rng(0))
    x = net.input((1, 4, 4, 8))
    pointwise = net.conv(x, 8, (1, 1), (1, 1), padding="same", gain=1, activation="none")
    graph = net.finish(net.builder.add(Mul(scale=0.1, zero_point=0), x, net.add(x, pointwise)))
    program = build(graph, aotc.Options(target="cortex-m4")).program
    assert len(program.lowered.choices) > len(program.graph.nodes)
    assert verify(graph, target="cortex-m4", cases=1)


def test_a_streamed_input_verifies():
    assert verify(three_convolutions(size=12), target="rv32imc", stream_input=True)


def test_accuracy_is_measured_on_the_device():
    samples = dict(np.load(DIGITS / "samples.npz"))
    scores = next(iter(aotc.run(DIGITS / "digits.tflite", samples).outputs.values()))
    labels = scores.reshape(len(scores), -1).argmax(1)
    labels[:2] = (labels[:2] + 1) % 10
    for given in (labels, np.eye(10)[labels]):
        assert verify(DIGITS / "digits.tflite", samples, labels=given, target="host").accuracy == 0.8
    regression = verify(DIGITS / "digits.tflite", {"x": samples["image"], "y": labels + 0.5}, target="host")
    assert (regression.accuracy, "Accuracy needs" in regression.notes[0]) == (None, True)
    with pytest.raises(aotc.InputError, match="There are 10 cases"):
        verify(DIGITS / "digits.tflite", samples, labels=labels[:9], target="host")


@pytest.mark.parametrize(("board", "layer", "optimize"), [("mps2-an386", 1, "ram"), ("virt", 0, "speed")])
def test_a_corrupted_weight_is_traced_to_its_layer(tmp_path, board, layer, optimize):
    elf = agent_image(MODEL, tmp_path, board=board, optimize=optimize)
    patch_image(elf, f"model_layer{layer}_.*", flip_one_bit)
    result = verify(board=board, optimize=optimize, elf=str(elf), save_input=tmp_path / "bad.npz")
    assert not result
    assert result.mismatch.culprit.layer == LAYERS[layer]
    assert result.mismatch.culprit.element.got != result.mismatch.culprit.element.expected
    again = verify(MODEL, tmp_path / "bad.npz", board=board, optimize=optimize, elf=str(elf))
    assert again.mismatch.culprit == result.mismatch.culprit


def test_a_wrong_layer_is_found_even_where_the_outputs_hide_it(tmp_path):
    net = Network(np.random.default_rng(0))
    scores = net.dense(net.input((1, 32)), 8, gain=1, activation="none")
    model = net.finish(net.builder.add(Softmax(beta=1e-5), scores))
    patch_image(elf := agent_image(model, tmp_path, board="virt"), "model_layer0_.*", flip_one_bit)
    assert verify(model, board="virt", elf=elf, every_layer=False)
    mismatch = verify(model, board="virt", elf=elf).mismatch
    assert (mismatch.output, mismatch.culprit.layer) == (None, "dense_0")


def test_a_fault_names_its_layer(tmp_path):
    elf = agent_image(MODEL, tmp_path, board="mps2-an386", cflags="-O0")
    undefined_instruction = b"\x00\xde"
    patch_image(elf, "model_layer2", lambda code: undefined_instruction + code[2:])
    with pytest.raises(aotc.ToolError, match=rf"faulted in layer '{LAYERS[2]}': HardFault at PC 0x\w+ in model_layer2"):
        verify(board="mps2-an386", elf=str(elf))


def test_firmware_of_another_model_is_stale(tmp_path):
    elf = agent_image(three_convolutions(middle_filters=4), tmp_path, board="virt")
    with pytest.raises(aotc.ToolError, match="stale"):
        verify(board="virt", elf=str(elf))
    with pytest.raises(aotc.InputError, match="not built for cortex-m4"):
        verify(board="mps2-an386", elf=str(elf))


def test_a_model_that_does_not_fit_is_refused_with_the_numbers():
    with pytest.raises(aotc.BudgetError, match=r"needs [\d,]+ bytes of RAM, and microbit has 16,384"):
        verify(three_convolutions(size=80), board="microbit")


def test_flashing_runs_the_boards_command_before_the_port_is_used(tmp_path):
    elf, board = agent_image(MODEL, tmp_path, board="virt"), find_board("virt")
    copy = f'"{sys.executable}" -c "import shutil, sys; shutil.copy(*sys.argv[1:])" {{bin}} "{tmp_path}/flashed.bin"'
    with qemu_link(board, elf, tmp_path) as link, proxy(link, Noise(1, 0.001, 0.001), Noise(2, 0.001, 0.001)) as url:
        assert verify(board="virt", port=url, flash=True, flash_command=copy)
    flashed = (tmp_path / "flashed.bin").read_bytes()
    assert flashed[:1000] in elf.read_bytes() and len(flashed) > 1000


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
def test_an_arduino_board_is_flashed_through_platformio_and_then_reset(tmp_path, monkeypatch):
    """No Arduino core is at hand: a script stands in for PlatformIO, and QEMU for the board."""
    elf = agent_image(MODEL, tmp_path, board="pico")
    (tmp_path / "pio").write_text(f'#!/bin/sh\ngrep arduino "$3/platformio.ini" && echo "$5 $7" > "{tmp_path}/log"\n')
    (tmp_path / "pio").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with qemu_link(stand_in(TARGETS["cortex-m0plus"]), elf, tmp_path) as link, proxy(link) as url:
        result = verify(board="pico", port=url, flash=True, reset_command=f"mv {tmp_path}/log {tmp_path}/reset")
    assert (bool(result), result.counter, (tmp_path / "reset").read_text()) == (True, "microseconds", f"upload {url}\n")


def test_200_runs_through_a_bad_line_end_in_the_right_verdict_or_a_clear_error(tmp_path):
    """Every fourth run is of spoiled firmware, so that a false pass would show."""
    model = three_convolutions(size=3)
    built = build(model, aotc.Options(target="host"))
    sound = agent_image(model, tmp_path, target="host")
    spoiled = Path(shutil.copy(sound, tmp_path / "spoiled"))
    patch_image(spoiled, "model_layer1_.*", lambda weights: weights[::-1])

    def verdict(seed):
        rate = 0.2 if seed % 25 == 24 else (0.0005, 0.002, 0.005)[seed % 3]
        noises = [Noise(2 * seed + side, rate, rate, rate, replay=0.1) for side in (0, 1)]
        with native_link(sound if seed % 4 else spoiled) as link, proxy(link, *noises) as url:
            over_the_line = replace(built, options=built.options.updated({"port": url, "timeout": 3}))
            try:
                result = verify_build(over_the_line, generate_cases(model.inputs, 2))
            except aotc.ToolError as error:
                return "error" if "Check" in str(error) or "--timeout" in str(error) else error
        return "pass" if result else result.mismatch.culprit.layer

    with ThreadPoolExecutor(25) as pool:
        verdicts = list(pool.map(verdict, range(200)))
    assert all(each in ("error", "pass" if seed % 4 else LAYERS[1]) for seed, each in enumerate(verdicts)), verdicts
    assert 8 <= verdicts.count("error") <= 40


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    """Has only Python, with the ziglang and unicorn packages."""
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize("target", ["cortex-m4", "rv32imc"])
def test_without_a_compiler_or_qemu_zig_and_unicorn_stand_in(bare_machine, target):
    result = aotc.verify(MODEL, target=target)
    assert result and result.count is None
    assert "unicorn" in result.place and "Zig" in result.compiler and "Install qemu-system" in str(result)


def test_zig_gets_every_function_of_libm_that_a_kernel_calls(bare_machine):
    builder = GraphBuilder()
    x, y = (builder.input(name, TensorType((1, 64), DType.FLOAT32)) for name in "xy")
    outputs = {function: builder.add(Unary(function=function), x) for function in Function}
    outputs |= {operation: builder.add(Arithmetic(operation=operation), x, y) for operation in Operation}
    graph = builder.finish({str(name): tensor for name, tensor in outputs.items()})
    data = [np.linspace(-6, 6, 64) ** 3 / 20, np.resize([2, 3, -1, 0.5, 1e-7], 64)]
    got, expected = (aotc.run(graph, data, **options).outputs for options in ({"target": "cortex-m4"}, {}))
    for name in expected:
        np.testing.assert_allclose(
            got[name], expected[name], rtol=1e-5, atol=1e-6 * (name == "gelu_tanh"), err_msg=name
        )
    result = aotc.verify(graph, data, target="cortex-m4")
    assert (bool(result), result.is_exact) == (True, False)


def test_without_qemu_a_vector_core_says_what_to_install(bare_machine):
    with pytest.raises(aotc.ToolError, match=r"needs QEMU\. Install qemu-system-arm"):
        aotc.verify(MODEL, target="cortex-m55")
