import json
import re
from dataclasses import replace

import numpy as np
import pytest

import aotc
from aotc.api.baselines import Measurement, require_comparable
from aotc.api.profiling import LayerCost
from aotc.device.templates import verbatim
from tests.support.commands import accumulator, aotc_command, saved, three_convolutions
from tests.support.firmware import agent_image
from tests.support.tools import require

MODEL = three_convolutions(size=3)
BOARD = """version = 1
target = "rv32imc"
flash = { origin = 0x8000_0000, bytes = 0x10_0000 }
ram = { origin = 0x8100_0000, bytes = 0x10_0000 }
defines = { UART_BASE = 0x1000_0000 }
qemu = ["-M", "virt", "-bios", "none"]
"""


def board_with(folder, port, *shipped):
    require("riscv64-unknown-elf-gcc", "qemu-system-riscv32")
    (folder / "mine.c").write_text(port)
    (path := folder / "mine.toml").write_text(f"{BOARD}port = {json.dumps(['mine.c', *shipped])}")
    return path


def test_a_counter_that_stands_still_passes_no_limit_on_time(tmp_path):
    board = board_with(tmp_path, "unsigned long aotc_port_counter(void) { return 7; }", "ns16550_uart.c")
    device = aotc.Options(board=board, elf=agent_image(MODEL, tmp_path / "image", board=board))
    for gate in ({"max_cycles": 1}, {"save_baseline": tmp_path / "baseline.json"}):
        with pytest.raises(aotc.ToolError, match="stood still"):
            aotc.check(MODEL, options=device, cases=1, **gate)
    with pytest.raises(aotc.ToolError, match="stood still"):
        aotc.profile(MODEL, options=device)
    result = aotc.check(MODEL, options=device, cases=1, max_ram="1M")
    assert result and result.verification.cases == 1 and "stands still" in str(result.verification)


def test_the_port_starts_an_inhibited_mcycle(tmp_path):
    inhibit = 'void board_start(void) { __asm__ volatile(".insn i 0x73, 6, zero, x1, 0x320");'
    port = verbatim("ports/ns16550_uart.c").replace("void board_start(void) {", inhibit)
    assert inhibit in port
    assert aotc.verify(MODEL, board=board_with(tmp_path, port, "mcycle_counter.c"), cases=1).count > 1000


def test_another_model_s_baseline_is_refused(tmp_path):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    aotc.check(MODEL, target="cortex-m4", cases=1, save_baseline=tmp_path / "other.json")
    with pytest.raises(aotc.InputError, match=re.escape("another model: that one takes [36] elements to [36], and")):
        aotc.check(accumulator(), target="cortex-m4", cases=1, baseline=tmp_path / "other.json")


def measurement(names, macs, operator="conv2d"):
    layers = tuple(LayerCost(name, operator, 1, each, each // 10) for name, each in zip(names, macs, strict=True))
    return Measurement("virt", 1, 1, 1, "cycles", layers, (49,), (12,))


@pytest.mark.parametrize(
    ("now", "suits_version_1", "suits_version_2"),
    [
        (measurement("wxyz", [950, 1900, 3000, 400]), True, True),
        (measurement("abcd", [100, 9000, 9000, 40]), True, True),
        (measurement("abcde", [1000, 2000, 7000, 3000, 400]), True, True),
        (measurement("wxyz", [100, 200, 300, 40]), False, True),
        (measurement("abc", [100, 200, 40]), False, False),
        (measurement("abcd", [100, 200, 300, 40], "dense"), False, False),
        (replace(measurement("abcd", [1000, 2000, 3000, 400]), input_elements=(50,)), True, False),
    ],
    ids=[
        "retrained",
        "resized",
        "a new layer",
        "renamed and resized",
        "other layers",
        "other operators",
        "other input",
    ],
)
def test_a_model_is_known_by_its_boundary_and_its_layers(now, suits_version_1, suits_version_2):
    earlier = measurement("abcd", [1000, 2000, 3000, 400])
    first = replace(earlier, input_elements=(), output_elements=())
    for baseline, suits in ((first, suits_version_1), (earlier, suits_version_2)):
        if suits:
            require_comparable(baseline, now, "baseline.json")
        else:
            with pytest.raises(aotc.InputError, match="another model"):
                require_comparable(baseline, now, "baseline.json")


def test_verify_says_how_far_the_outputs_are_from_the_data_s():
    require("cc")
    x = np.random.default_rng(0).integers(-128, 128, (3, 1, 3, 3, 4), np.int8)
    stored, real = (aotc.run(MODEL, x, dequantize=each).outputs["out0"] for each in (False, True))
    spoiled = stored.astype(np.int16)
    spoiled[0, 0, 0, 0, :2] += [3, -1]
    spoiled[2] += 9

    def verified(out0, **options):
        return aotc.verify(MODEL, {"x": x, "out0": out0}, target="host", every_layer=False, **options)

    assert "'out0': all 108 values are equal" in str(verified(real[:, 0]))
    result = verified(spoiled, cases=2)
    assert result and "2 of 72 values differ, by up to 3 step(s)" in str(result)
    result = verified(stored[:2])
    assert result and not result.distances and "'out0' was not compared" in str(result)


def test_accuracy_gates_a_retrained_model(tmp_path, monkeypatch):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    monkeypatch.chdir(tmp_path)
    cases = np.random.default_rng(0).integers(-128, 128, (4, *MODEL.inputs[0].shape), np.int8)
    (scores,) = aotc.run(MODEL, cases).outputs.values()
    right = scores.reshape(4, -1).argmax(1)
    np.savez("good.npz", in0=cases, labels=right)
    np.savez("bad.npz", in0=cases, labels=right + (np.arange(4) > 0))
    check = ["check", saved(MODEL, tmp_path / "net.aotc"), "--target", "cortex-m4"]

    assert aotc_command(*check, "-i", "good.npz", "--min-accuracy", "100%", "--save-baseline", "b.json").status == 0
    assert json.loads((tmp_path / "b.json").read_text())["accuracy"] == 1
    for gate, message in (
        (["--min-accuracy", "0.9"], "25.00% is under the limit of 90%"),
        (["--baseline", "b.json"], "25.00% is more than 2% under the baseline's 100.00%"),
    ):
        outcome = aotc_command(*check, "-i", "bad.npz", *gate)
        assert outcome.status == 3 and message in outcome.stdout
    for gate, message in ((["--min-accuracy", "90"], "needs labelled cases"), (["--baseline", "b.json"], "no labels")):
        outcome = aotc_command(*check, "--cases", "1", *gate)
        assert outcome.status == 2 and message in outcome.stderr
