"""Whatever users stored with a release opens whole. `record.py` made these files, with that release."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest

import aotc
from aotc.device.link import QueueLink
from aotc.device.native import native_link
from aotc.device.protocol import Decoder
from aotc.frontend.text import parse
from aotc.ops.fused import stages_of
from aotc.rigs import read_rig
from aotc.targets.boards import Arduino, find_board
from aotc.targets.memories import Memory, Region
from tests.release import samples, sessions
from tests.support.tools import require

CONVERSATION = ([b"\1\0\2\3", b"\5\0\7\x09"], 0x2007014D)


def as_json(record):
    return json.loads(json.dumps(record, default=str))


@pytest.mark.parametrize("name", ["operators", "plain", "fused", "stateful"])
def test_text_means_what_it_did(release, name):
    recorded = (release / f"{name}.outputs").read_bytes()
    for index, got in enumerate(samples.outputs_of(release / f"{name}.aotc")):
        expected, recorded = np.frombuffer(recorded[: got.nbytes], got.dtype), recorded[got.nbytes :]
        tolerance = 1e-6 * (got.dtype.kind == "f")  # numpy's own functions differ between machines
        np.testing.assert_allclose(got.ravel(), expected, rtol=tolerance, atol=tolerance, err_msg=f"out{index}")
    assert not recorded


def test_the_text_has_every_operator_of_its_release(release):
    names = {op.name for node in parse((release / "operators.aotc").read_text()).nodes for op in stages_of(node.op)}
    lines = (release / "surface/python.txt").read_text().splitlines()
    offered = {line.removeprefix("aotc.builder.") for line in lines if line.startswith("aotc.builder.")}
    assert {name for name in offered if name.isidentifier()} - names == {"Expression", "constant", "input", "model"}


def test_settings_and_rigs(release):
    lab = release / "lab"
    options = aotc.Options.load(lab / "aotc.toml")
    devices = {"aotc.toml": options} | read_rig(lab / "rig.toml", options)
    for name, recorded in json.loads((release / "options.json").read_text()).items():
        assert as_json(asdict(devices[name].with_paths(lambda path: path.relative_to(lab)))).items() >= recorded.items()


def test_boards(release):
    board, sketch = (find_board(release / f"lab/{name}.toml") for name in ("board", "arduino"))
    assert (board.description, board.tested, board.target.name) == ("A board of one's own", "in the lab", "cortex-m4")
    assert (board.flash, board.ram) == (Memory(0x1000, 0x10_0000), Memory(0x2000_0000, 0x1_0000))
    assert (board.vectors, board.clock_hz, board.baud, board.counter) == (Region(0, 0x400), 25_000_000, 57600, "ticks")
    assert (board.port, board.qemu) == (("cmsdk_uart.c", "systick_counter.c"), ("-M", "mps2-an386"))
    assert board.defines == {"UART_BASE": 0x4000_4000, "UART_RX_IRQ": 0}
    assert board.flash_command == ("st-flash", "write", "{bin}", "0x08000000")
    assert sketch.arduino == Arduino("atmelsam", "mkrzero", "millis()")


def test_a_baseline_still_gates_its_model(release):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    baseline = release / "baseline.json"
    result = aotc.check(release / "plain.aotc", board=release / "lab/board.toml", baseline=baseline, max_growth=1)
    assert result
    read, stored = as_json(asdict(result.baseline)) | {"version": 1}, json.loads(baseline.read_text())
    assert read.pop("layers") == [layer | {"stalls": None} for layer in stored.pop("layers")]
    assert read.items() >= stored.items()


def test_a_manifest_s_options_compile_the_same_interface_into_its_folder(release, tmp_path):
    folder = shutil.copytree(release / "generated", tmp_path / "generated")
    (folder / "net.c").write_text("which only the record shows to be aotc's")
    then = json.loads((folder / "net.json").read_text())
    aotc.compile(release / "plain.aotc", folder, **then["options"])
    now = json.loads((folder / "net.json").read_text())
    for key in ("name", "target", "keeps_inputs", "streams_input", "source_sha256"):
        assert now[key] == then[key]
    for old, new in zip(then["inputs"] + then["outputs"], now["inputs"] + now["outputs"], strict=True):
        assert all(new[key] == value for key, value in old.items() if "offset" not in key)


def exchanges(release):
    return [tuple(map(bytes.fromhex, line.split())) for line in (release / "frames.txt").read_text().splitlines()]


def recorded_device(release):
    replies = dict(exchanges(release))
    link = QueueLink("the recording", lambda request: link.arrivals.put(replies[request]))
    return link


def test_the_host_talks_to_that_release_s_agent(release):
    assert sessions.converse(recorded_device(release)) == CONVERSATION


def test_the_agent_answers_that_release_s_host(release, tmp_path):
    require("cc")
    with native_link(sessions.agent_program(tmp_path)) as link:
        for request, reply in exchanges(release):
            link.write(request)
            expected, decoder, frames = Decoder().feed(reply), Decoder(), []
            for _ in range(500):
                if len(frames := frames + decoder.feed(link.read())) >= len(expected):
                    break
            assert frames == expected


def test_a_later_version_of_each_format_reads_this_one(release, monkeypatch):
    for name in ("frontend.text.parser.VERSION", "device.agent.VERSION", "targets.boards._FORMAT_VERSION"):
        monkeypatch.setattr(f"aotc.{name}", 9)
    assert parse((release / "plain.aotc").read_text()).nodes
    assert sessions.converse(recorded_device(release)) == CONVERSATION
    assert find_board(release / "lab/board.toml").baud == 57600
