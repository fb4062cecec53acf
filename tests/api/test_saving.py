"""Output is whole or untouched, whatever happens while it is written."""

import subprocess
import sys
from pathlib import Path

import pytest

from aotc.saving import save_all
from tests.support.commands import aotc_command, saved, three_convolutions
from tests.support.tools import require


def contents_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def start(*arguments, **keywords):
    # Without -B, a limit on the size of files would leave truncated bytecode behind.
    command = [sys.executable, "-B", "-m", "aotc", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **keywords)


@pytest.mark.parametrize("command", [("compile", "--target", "cortex-m4"), ("project", "--board", "mps2-an386")])
def test_running_out_of_room_leaves_earlier_output_alone(tmp_path, command):
    resource = pytest.importorskip("resource")
    small, large = (saved(three_convolutions(filters), tmp_path / f"{filters}.aotc") for filters in (8, 64))
    flags = [*command, "--name", "net", "-o", tmp_path / "out"]
    assert aotc_command(*flags, small).status == 0
    before = contents_of(tmp_path / "out")
    process = start(*flags, large, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (16384, 16384)))
    message, _ = process.communicate()
    assert process.returncode and "File too large" in message and "Traceback" not in message
    assert contents_of(tmp_path / "out") == before


def test_an_interrupt_among_the_moves_still_leaves_a_whole_set(tmp_path, monkeypatch):
    save_all(tmp_path, {"a": b"old", "b": b"old"})

    def replace_and_interrupt(staged, path):
        monkeypatch.undo()
        staged.replace(path)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_all(tmp_path, {"a": b"new", "b": b"new"})
    assert contents_of(tmp_path) == {Path("a"): b"new", Path("b"): b"new"}


def test_parallel_runs_in_one_folder_do_not_collide(tmp_path):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    models = {f"m{filters}": saved(three_convolutions(filters), tmp_path / f"m{filters}.aotc") for filters in (4, 8)}
    processes = [
        start(command, path, "--target", "cortex-m4", "--name", name, *flags, cwd=tmp_path)
        for name, path in models.items()
        for command, *flags in (["compile", "-o", "together"], ["verify"])
    ]
    outcomes = [(process.communicate()[0], process.returncode) for process in processes]
    assert not [message for message, status in outcomes if status]
    for name, path in models.items():
        aotc_command("compile", path, "--target", "cortex-m4", "--name", name, "-o", tmp_path / "in turn")
    assert contents_of(tmp_path / "together") == contents_of(tmp_path / "in turn")
