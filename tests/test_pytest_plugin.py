import os
import subprocess
import sys
from pathlib import Path

from tests.support.commands import float_classifier, saved
from tests.support.tools import require

USERS_TESTS = """
import time
from pathlib import Path

import pytest

@pytest.mark.parametrize("turn", range(3))
def test_has_the_port_to_itself(aotc_device, turn):
    assert aotc_device.cflags == "-Os"
    Path(aotc_device.port).mkdir()
    time.sleep(0.2)
    Path(aotc_device.port).rmdir()

def test_paths_are_relative_to_the_rig(aotc_device):
    assert aotc_device.board in ("pico", str(Path("lab/mine.toml")))
"""


def run_pytest(directory, rig, *arguments, tests=USERS_TESTS):
    (directory / "lab").mkdir()
    (directory / "lab/rig.toml").write_text(rig)
    (directory / "aotc.toml").write_text('target = "cortex-m4"\ncflags = "-Os"\n')
    (directory / "test_mine.py").write_text(tests)
    command = [sys.executable, "-m", "pytest", "-p", "aotc.pytest_plugin", "--aotc-rig=lab/rig.toml", *arguments]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    return subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True, check=False).stdout


def test_workers_take_turns_on_a_port(tmp_path):
    port = f"port = '{tmp_path / 'tty'}'"
    rig = f'version = 1\n[devices.a]\nboard = "pico"\n{port}\n[devices.b]\nboard = "mine.toml"\n{port}\n'
    assert "8 passed" in run_pytest(tmp_path, rig, "--numprocesses=2")


def test_a_float_model_verifies_on_the_device(tmp_path):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    saved(float_classifier(), tmp_path / "net.aotc")
    tests = "import aotc\ndef test_net(aotc_device): assert aotc.verify('net.aotc', options=aotc_device, cases=2)"
    assert "1 passed" in run_pytest(tmp_path, 'version = 1\n[devices.a]\nboard = "mps2-an386"\n', tests=tests)


def test_a_mistake_in_the_rig_is_named(tmp_path):
    output = run_pytest(tmp_path, "version = 1\n[devices.a]\nbord = 'pico'\n")
    assert "device 'a': Unknown option 'bord'. Did you mean 'board'?" in output
