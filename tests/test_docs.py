"""The manual's commands run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from aotc import ToolError
from tests.support.commands import aotc_command
from tests.support.onnx_models import Net
from tests.support.pytorch_archives import ARCHIVES
from tests.support.tflite_models import TfliteModel
from tests.support.tools import require

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
DIGITS = ROOT / "examples" / "digits"
QUANTIZED_ONNX = ROOT / "tests" / "frontend" / "onnx" / "exports" / "pt_flatten_linear.onnx"


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(block):
    parts = (part.strip() for part in re.split("\n|&&", block.replace("\\\n", " ")))
    return [shlex.split(part, comments=True) for part in parts if part.startswith(("aotc ", "cd "))]


def write_readers_files(page, folder):
    """What the manual takes its reader to have."""
    for name in ("model.tflite", "wake.tflite"):
        shutil.copy(DIGITS / "digits.tflite", folder / name)
    for name in ("model.onnx", "gesture.onnx"):
        shutil.copy(QUANTIZED_ONNX, folder / name)
    np.save(folder / "x.npy", np.load(DIGITS / "samples.npz")["image"][0])

    net = Net(opset=19)
    model = net.model(net.node("Relu", net.node("Conv", net.input(1, 3, 8, 8), net.floats(4, 3, 3, 3))))
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    (folder / "float.onnx").write_bytes(model.SerializeToString())
    lite = TfliteModel()
    operands = [lite.input((1, 3, 8, 8), "float32", name="in0"), lite.constant(net.floats(4, 192)), None]
    lite.op("FULLY_CONNECTED", operands, lite.tensor("float32", shape=(1, 4)))
    (folder / "float.tflite").write_bytes(lite.contents())
    np.savez(folder / "typical.npz", in0=net.floats(8, 3, 8, 8))
    if page.name == "sequences.md":
        write_sequence_files(folder)
    if page.name == "pytorch.md":
        shutil.copy(ARCHIVES / "residual.pt2", folder / "float.pt2")
        shutil.copy(ARCHIVES / "residual_xnnpack.pt2", folder / "model.pt2")
        np.savez(folder / "typical.npz", net.floats(8, 3, 12, 12))

    if page.name in ("files.md", "tflite-micro.md"):
        write_media_files(folder)
    if page.name == "audio.md":
        for name, width, outputs in [("wake_word", 120, 1), ("keywords", 1960, 4), ("front_end", 480, 40)]:
            dense = TfliteModel()
            operands = [dense.input((1, width), "float32"), dense.constant(net.floats(outputs, width)), None]
            dense.op("FULLY_CONNECTED", operands, dense.tensor("float32", shape=(1, outputs)))
            (folder / f"{name}.tflite").write_bytes(dense.contents())

    for plugin in (block for block in blocks(page, "python") if "class RollChannels" in block):
        (folder / "roll.py").write_text(plugin)
    if page.parent.parent == ROOT / "examples":
        shutil.copytree(page.parent, folder, dirs_exist_ok=True)


def write_sequence_files(folder):
    net = Net(opset=19)
    features = net.node("Relu", net.node("Conv", net.input(1, 3, 48), net.floats(8, 3, 5)))
    model = net.model(net.node("MaxPool", features, kernel_shape=[4], strides=[4]))
    model.graph.output[0].type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    (folder / "motion.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "windows.npy", net.floats(8, 3, 48))
    np.save(folder / "recording.npy", net.floats(200, 3))


def write_media_files(folder):
    shutil.copy(ROOT / "examples" / "sounds" / "sounds.tflite", folder / "keywords.tflite")
    for name in ("room.wav", *(f"clips/{each}/1.wav" for each in "abcd")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, np.random.default_rng(0).normal(0, 0.1, 16000), 16000)
    (folder / "photos").mkdir()
    for name in ("photo.jpg", "photos/1.jpg"):
        Image.radial_gradient("L").save(folder / name)


def assert_runs(arguments):
    if "--port" in arguments:
        # There is no board here, and one that happens to be plugged in must be left alone.
        arguments[arguments.index("--port") + 1] = "absent-port"
        outcome = aotc_command(*(each for each in arguments if each != "--flash"))
        assert outcome.status == ToolError.exit_code and "absent-port" in outcome.stderr, (arguments, outcome.stderr)
    else:
        outcome = aotc_command(*arguments)
        assert outcome.status == 0, (arguments, outcome.stderr)


@pytest.mark.parametrize("page", [page for page in PAGES if any(map(commands, blocks(page, "sh")))], ids=name_of)
def test_the_commands_run(page, tmp_path, monkeypatch):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    write_readers_files(page, tmp_path)
    for block in blocks(page, "sh"):
        monkeypatch.chdir(tmp_path)
        for program, *arguments in commands(block):
            if program == "cd":
                monkeypatch.chdir(*arguments)
            else:
                assert_runs(arguments)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
