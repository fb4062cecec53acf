import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from aotc.ops.reference import evaluate
from tests.support.commands import LAYERS, aotc_command, saved, three_convolutions
from tests.support.firmware import agent_image, flip_one_bit, patch_image
from tests.support.tools import require

GRAPH = three_convolutions()
X = np.random.default_rng(0).integers(-128, 128, (2, 1, 6, 6, 4), np.int8)
EXPECTED = np.stack([evaluate(GRAPH, [x])[0] for x in X])


@pytest.fixture
def model(tmp_path, monkeypatch):
    require("arm-none-eabi-gcc", "qemu-system-arm", "cc")
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    return saved(GRAPH, tmp_path / "my model.aotc")


@pytest.mark.parametrize(
    ("flags", "place"), [([], "reference"), (["-t", "host"], "computer"), (["-t", "cortex-m33"], "QEMU")]
)
def test_run_saves_the_outputs(model, flags, place):
    outcome = aotc_command("run", model, "--input", "x.npy", "-o", "y.npz", *flags)
    assert (outcome.status, place in outcome.stdout) == (0, True)
    np.testing.assert_array_equal(np.load("y.npz")["out0"], EXPECTED, strict=True)


def test_run_gives_one_case_the_models_shape_and_can_dequantize(model):
    np.save("one.npy", X[0, 0])
    assert aotc_command("run", model, "-i", "one.npy", "-o", "y.npy", "--dequantize").status == 0
    type = GRAPH.outputs["out0"].type
    real = ((EXPECTED[0].astype(int) - type.zero_point) * type.scale).astype(np.float32)
    np.testing.assert_array_equal(np.load("y.npy"), real, strict=True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "--input", "absent.npy"], 2, "No such file"),
        (["verify"], 2, "--target"),
        (["verify", "-t", "host", "--cases", "0"], 2, "from 1 to"),
        (["verify", "--board", "virt", "--flash"], 2, "--port"),
        (["verify", "--board", "virt", "--elf", "x.npy"], 2, "not a whole ELF"),
        (["verify", "--board", "pico", "--port", "no-such-port"], 4, "does not exist"),
        (["verify", "-t", "cortex-m4", "--cc", "no-such-cc"], 4, "not on the PATH"),
        (["verify", "-t", "cortex-m4", "--cflags", "-mcpu=cortex-m3 -mfloat-abi=soft"], 4, "compiled for cortex-m4"),
        (["verify", "-t", "cortex-m4", "--cflags", "'-O2"], 2, "Cannot split"),
        (["profile", "-t", "host"], 2, "no cycles"),
        (["check", "-t", "cortex-m4", "--baseline", "absent.json"], 2, "--save-baseline"),
        (["check", "-t", "cortex-m4", "--max-growth", "0.05"], 2, "such as 5%"),
    ],
)
def test_errors_have_a_message_and_their_exit_code(model, arguments, status, message):
    outcome = aotc_command(arguments[0], model, *arguments[1:])
    assert (outcome.status, message in outcome.stderr) == (status, True), outcome


def test_verify_reads_aotc_toml_and_reports_to_ci(model):
    Path("aotc.toml").write_text('board = "microbit"\ncflags = "-Os"\n')
    outcome = aotc_command("verify", model, "--input", "x.npy", "--json", "--junit", "out/report.xml")
    result = json.loads(outcome.stdout)
    assert (outcome.status, result["passed"], result["cases"], result["format_version"]) == (0, True, 2, 1)
    assert "microbit" in result["place"]
    assert ElementTree.parse("out/report.xml").getroot().attrib.items() >= {"tests": "1", "failures": "0"}.items()


def test_a_mismatch_exits_with_1_names_the_layer_and_saves_the_input(model, tmp_path):
    patch_image(elf := agent_image(GRAPH, tmp_path, board="mps2-an386"), "model_layer2_.*", flip_one_bit)
    outcome = aotc_command("verify", model, "--board", "mps2-an386", "--elf", elf, "-i", "x.npy", "--junit", "r.xml")
    assert (outcome.status, f"first wrong layer is '{LAYERS[2]}'" in outcome.stdout) == (1, True)
    assert LAYERS[2] in ElementTree.parse("r.xml").find("testcase/failure").text
    np.testing.assert_array_equal(np.load("mismatch.npz")["in0"], X[:1])


def test_an_error_is_in_the_junit_report_as_text(model):
    assert aotc_command("verify", model, "--board", "pico", "--port", "<&\x1b>", "--junit", "r.xml").status == 4
    assert "<&\ufffd>" in ElementTree.parse("r.xml").find("testcase/error").text


@pytest.mark.parametrize(
    ("flags", "unit"),
    [
        (["-t", "cortex-m4"], "modelled cycles"),
        (["-t", "cortex-m4", "--stream-input"], "modelled cycles"),
        (["-t", "cortex-m7"], "modelled cycles"),
        (["-t", "cortex-m23"], "instructions"),
    ],
)
def test_profile_gives_each_layer_its_share(model, flags, unit):
    profile = json.loads(aotc_command("profile", model, *flags, "--json").stdout)
    layers = [layer for layer in profile["layers"] if layer["macs"]]
    assert profile["unit"] == unit
    assert [(layer["name"], layer["macs"]) for layer in layers] == list(zip(LAYERS, [10368, 20736, 10368], strict=True))
    assert all(0.3 < layer["count"] / layer["macs"] < 20 for layer in layers)


def test_profile_prints_a_table(model):
    *_, last_layer, total = aotc_command("profile", model, "-t", "cortex-m0plus").stdout.splitlines()
    assert last_layer.split()[-2:] == ["conv2d", LAYERS[2]]
    assert total.split()[1:3] == ["100.0%", "41,472"]


def test_check_passes_the_same_model_and_fails_one_that_grew(model, tmp_path):
    check = ["check", "--board", "nucleo-f401re"]
    assert aotc_command(*check, model, "--save-baseline", "base.json").status == 0
    assert aotc_command(*check, model, "--baseline", "base.json", "--max-growth", "0").status == 0

    baseline, grown = Path("base.json").read_text(), saved(three_convolutions(32), tmp_path / "grown.aotc")
    outcome = aotc_command(*check, grown, "--baseline", "base.json", "--save-baseline", "base.json", "--junit", "r.xml")
    assert (outcome.status, outcome.stdout.count("more than 2% over the baseline")) == (3, 3), outcome
    assert any("+1,824 (+300.0%)" in line and LAYERS[1] in line for line in outcome.stdout.splitlines())
    assert ElementTree.parse("r.xml").getroot().get("failures") == "3"
    assert Path("base.json").read_text() == baseline

    outcome = aotc_command("check", model, "--board", "mps2-an386", "--baseline", "base.json")
    assert (outcome.status, "Keep a baseline for each" in outcome.stderr) == (2, True)


def test_check_holds_a_model_to_limits(model):
    outcome = aotc_command(
        "check", model, "-t", "cortex-m4", "--max-flash", "1K", "--max-ram", "1M", "--max-cycles", "9", "--json"
    )
    assert (outcome.status, list(json.loads(outcome.stdout)["failures"])) == (3, ["flash", "cycles"])


def test_project_names_its_models(model):
    outcome = aotc_command("project", model, f"other={model}", "--board", "pico", "-o", "firmware")
    assert (outcome.status, "Models: my_model, other." in outcome.stdout) == (0, True)


def test_boards_says_how_each_was_tested():
    lines = aotc_command("boards").stdout.splitlines()
    assert "not linked" in next(line for line in lines if line.startswith("esp32-c3"))


def emulators_under(directory):
    def is_one(command_line):
        try:
            words = command_line.read_text()
        except OSError:
            return False
        return words.startswith("qemu-system") and str(directory) in words

    return [int(path.parent.name) for path in Path("/proc").glob("[0-9]*/cmdline") if is_one(path)]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("victim", "signal_name", "status"),
    [("aotc", "SIGINT", 130), ("aotc", "SIGTERM", 143), ("aotc", "SIGKILL", -9), ("qemu", "SIGKILL", 4)],
)
def test_an_interrupted_run_leaves_no_process_or_file(model, tmp_path, victim, signal_name, status):
    np.save("many.npy", np.zeros((20000, 6, 6, 4), np.int8))
    (scratch := tmp_path / "scratch").mkdir()
    start = "import signal; signal.signal(2, signal.default_int_handler); from aotc.cli import main; main()"
    command = [sys.executable, "-c", start, "run", model, "-t", "cortex-m4", "-i", "many.npy", "-o", "y.npz"]
    variables = os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
        (emulator,) = wait_until(lambda: emulators_under(scratch))
        os.kill(emulator if victim == "qemu" else process.pid, getattr(signal, signal_name))
        assert (process.wait(60), "Traceback" in process.stderr.read()) == (status, False)
    wait_until(lambda: not emulators_under(scratch))
    assert not Path("y.npz").exists()
    assert status < 0 or not list(scratch.iterdir())
