"""Whatever a compile reads is known to the manifest and to the build system."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import aotc
from tests.support.commands import accumulator, saved
from tests.support.onnx_models import Net
from tests.support.platformio import offline_platformio
from tests.support.tools import require

PLUGIN = """
import sys
from pathlib import Path
sys.path.insert(0, str(Path(__file__).parent))
import helper
from aotc.plugin import CustomOp

class Unused(CustomOp):
    name, c_function = "unused", "unused"
    def infer(self, x): return x
    def reference(self, x): return x
"""


def save_with_external_weights(path, location, *, is_quantized):
    net = Net()
    x = net.input(1, 8)
    y = net.qdq(net.node("MatMul", net.qdq(x), net.weights(8, 40))) if is_quantized else None
    model = net.model(y or net.node("MatMul", x, net.floats(8, 40)))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=300)


def source_sha256(model, folder):
    aotc.compile(model, folder, target="host", name="net")
    return json.loads((folder / "net.json").read_text())["source_sha256"]


def test_the_hash_of_a_model_covers_its_external_weights(tmp_path):
    save_with_external_weights(model := tmp_path / "net.onnx", "net.data", is_quantized=True)
    both = model.read_bytes() + (tmp_path / "net.data").read_bytes()
    assert source_sha256(model, tmp_path / "out") == hashlib.sha256(both).hexdigest()
    onnx.save(onnx.load(model), whole := tmp_path / "whole.onnx")
    assert source_sha256(whole, tmp_path / "out") == hashlib.sha256(whole.read_bytes()).hexdigest()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """No file but the model is a word of the hook's line by itself."""
    require("aotc", "arm-none-eabi-gcc")
    offline_platformio(tmp_path / "platformio", monkeypatch)
    monkeypatch.setenv("PYTHONPATH", str(Path(aotc.__file__).parents[1]))
    (folder := tmp_path / "my project").mkdir()
    save_with_external_weights(folder / "net.onnx", "my weights.data", is_quantized=False)
    np.save(folder / "typical.npy", np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32))
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "helper.py").write_text("")
    shutil.copy(Path(aotc.__file__).parent / "targets/boards/mps2-an386.toml", tmp_path / "board.toml")
    (tmp_path / "aotc.toml").write_text('board = "board.toml"\nplugin = ["plugin.py"]\n')
    return folder


def test_the_depfile_names_all_that_was_read_and_nothing_that_was_written(folder):
    (folder / "typical.npy").rename(folder / "#$.npy")
    command = ["aotc", "--depfile", "out/stamp.d", "compile", "net.onnx", "--calibrate=#$.npy", "-o", "out"]
    for _ in range(2):  # the second finds the first's output, and the helper's bytecode
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        target, *files = (folder / "out/stamp.d").read_text().partition("\n\n")[0].split(" \\\n ")
        own = {file.rpartition("/")[2] for file in files if file.startswith(str(folder.parent))}
        assert target == "out/stamp:"
        assert own == {
            *("net.onnx", r"my\ weights.data", r"\#$$.npy"),
            *("aotc.toml", "board.toml", "plugin.py", "helper.py"),
        }


@pytest.mark.parametrize("system", ["Unix Makefiles", "Ninja", "platformio"])
def test_a_hook_follows_files_that_its_line_does_not_name(folder, system):
    if system == "platformio":
        require("pio")
        aotc.project(saved(accumulator(), folder / "other.aotc"), folder, board="mps2-an386")
        with (folder / "platformio.ini").open("a") as settings:
            settings.write("extra_scripts = pre:aotc_hook.py\n")
            settings.write("custom_aotc_models = net = net.onnx --calibrate=typical.npy\n")
        command = ["pio", "run"]
    else:
        require("cmake", "ninja" if system == "Ninja" else "make")
        (folder / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.16)\nproject(app C)\ninclude(aotc.cmake)\n"
            "aotc_add_model(net net.onnx --calibrate=typical.npy)\n"
        )
        command = ["cmake", "--build", "build"]
    aotc.hook("platformio" if system == "platformio" else "cmake", folder)
    if system != "platformio":
        subprocess.run(["cmake", "-G", system, "-B", "build"], cwd=folder, capture_output=True, check=True)

    def compiles():
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        assert not done.returncode, done.stdout + done.stderr
        return "Compiling the model net" in done.stdout

    assert (compiles(), compiles()) == (True, False)
    weights = folder / "my weights.data"
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert (compiles(), compiles()) == (True, False)
