"""Scripts stand in for the flashers."""

import sys

import pytest

from aotc.device.flashing import reset_board
from aotc.device.process import run_aloud
from aotc.errors import ToolError
from tests.support.commands import aotc_command, saved, three_convolutions
from tests.support.tools import require

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs shell scripts")


@pytest.fixture
def pyocd_without_a_probe(tmp_path, monkeypatch):
    """It answers as pyOCD 0.47 does, except that it waits only for a moment."""
    (script := tmp_path / "pyocd").write_text(
        '#!/bin/sh\nif [ "$2" = --no-wait ]; then echo "No connected debug probes"; exit 1; fi\n'
        'echo "Waiting for a debug probe to be connected..."; exit 2\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    return script


def test_flashing_with_no_probe_fails_without_waiting(tmp_path, pyocd_without_a_probe):
    require("arm-none-eabi-gcc")
    model = saved(three_convolutions(), tmp_path / "model.aotc")
    outcome = aotc_command("verify", model, "--board", "nucleo-f401re", "--port", "loop://", "--flash", "--json")
    assert (outcome.status, outcome.stdout) == (4, "") and outcome.stderr.startswith("No connected debug probes")


def test_the_users_own_pyocd_command_does_not_wait_either(pyocd_without_a_probe):
    with pytest.raises(ToolError, match="No connected debug probes"):
        reset_board(["sh", str(pyocd_without_a_probe), "reset", "--target", "nrf52840"], "port")


def test_output_is_shown_before_the_program_ends(tmp_path, monkeypatch):
    shown = tmp_path / "shown"
    wait_to_be_seen = f"import time\nprint('erasing')\nwhile not open({str(shown)!r}).read(): time.sleep(0.01)"
    with shown.open("w") as screen:
        monkeypatch.setattr(sys, "stderr", screen)
        run_aloud([sys.executable, "-c", wait_to_be_seen], seconds=60)
    assert shown.read_text() == "erasing\n"


def test_a_flasher_that_hangs_is_stopped():
    with pytest.raises(ToolError, match="seems to hang"):
        run_aloud(["sleep", "60"], seconds=0.1)
