import json
import subprocess
import sys
from pathlib import Path

import pytest

from aotc.cli import application
from aotc.cli.terminal import progress_bar
from aotc.compiler.generated import write_generated
from aotc.errors import InputError
from tests.support.commands import aotc_command

EXAMPLE = Path(__file__).parents[2] / "examples/digits/digits.tflite"


def aotc(folder, *arguments):
    command = [sys.executable, "-m", "aotc", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_prints_the_memory_that_the_header_and_manifest_state(tmp_path):
    done = aotc(tmp_path, "compile", EXAMPLE, "--target", "cortex-m4", "--name", "net", "-o", "out dir")
    memory = json.loads((tmp_path / "out dir/net.json").read_text())["memory"]
    assert done.returncode == 0
    assert f"arena {memory['arena']:,}" in done.stdout and f"constants {memory['constants']:,}" in done.stdout
    assert f"#define NET_ARENA_BYTES {memory['arena']}\n" in (tmp_path / "out dir/net.h").read_text()


def test_options_come_from_the_file_above_and_flags_win(tmp_path):
    (tmp_path / "aotc.toml").write_bytes(b'\xef\xbb\xbftarget = "rv32imc"\r\nname = "filed"\r\nkeep-input = true\r\n')
    (tmp_path / "src").mkdir()
    assert aotc(tmp_path / "src", "compile", EXAMPLE, "--name", "flagged", "-o", ".").returncode == 0
    manifest = json.loads((tmp_path / "src/flagged.json").read_text())
    assert (manifest["target"], manifest["keeps_inputs"]) == ("rv32imc", True)


@pytest.mark.parametrize(
    ("model", "flags", "code", "message"),
    [
        ("cut.tflite", [], 2, "cut short"),
        ("absent.tflite", [], 2, "absent.tflite"),
        (EXAMPLE, ["--target", "cortex-m44"], 2, "Did you mean 'cortex-m4'"),
        (EXAMPLE, ["--name", "2fast-net"], 2, "Try --name m2fast_net"),
        (EXAMPLE, ["--ram-limit", "lots"], 2, "such as 24K"),
        (EXAMPLE, ["--ram-limit", "100"], 3, "The least that it can run in"),
        (EXAMPLE, ["--weights-section", '"))'], 2, "section name"),
        (EXAMPLE, ["--config", "typo.toml"], 2, "Did you mean"),
    ],
)
def test_a_failure_is_one_message_and_leaves_earlier_output_alone(tmp_path, model, flags, code, message):
    (tmp_path / "cut.tflite").write_bytes(EXAMPLE.read_bytes()[:900])
    (tmp_path / "typo.toml").write_text('optimise = "ram"')
    write_generated(tmp_path / "out", {"net.c": "earlier"}, owner="net")
    before = contents(tmp_path / "out")
    done = aotc(tmp_path, "compile", model, "--target", "host", "--name", "net", "-o", "out", *flags)
    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr and done.stderr.count("\n") == 1
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize(("typed", "offered"), [("aotc ver", "verify"), ("aotc compile --board micro", "microbit")])
def test_the_shell_can_complete(typed, offered, monkeypatch):
    monkeypatch.setenv("_AOTC_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))
    assert offered in aotc_command().stdout.split()


def test_a_closed_pipe_leaves_the_exit_code_alone():
    command, pipe = [sys.executable, "-m", "aotc", "boards"], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_gets_a_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar("Verifying") as progress:
        progress(0.5)
    assert "Verifying" in capsys.readouterr().err


def test_help_does_not_wait_for_the_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "aotc", "compile", "--help"]
    imported = {
        line.split()[-1] for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "typer" in imported and not imported & {"numpy", "jinja2", "onnx", "rich", "msgspec"}


@pytest.mark.parametrize("name", [each.name for each in application().registered_commands])
def test_every_command_s_help_has_an_example(name):
    outcome = aotc_command(name, "--help")
    assert outcome.status == 0 and f"Example: aotc {name}" in outcome.stdout


class TestWritingFiles:
    def test_only_the_same_owner_s_stale_files_go(self, tmp_path):
        (tmp_path / "main.c").write_text("mine")
        write_generated(tmp_path, {"other.c": "1"}, owner="other")
        write_generated(tmp_path, {"net.c": "1", "src/old.c": "1"}, owner="net")
        write_generated(tmp_path, {"net.c": "2"}, owner="net")
        visible = {name: text for name, text in contents(tmp_path).items() if not name.startswith(".")}
        assert visible == {"main.c": b"mine", "other.c": b"1", "net.c": b"2"}

    def test_the_user_s_own_file_is_never_replaced(self, tmp_path):
        (tmp_path / "net.c").write_text("mine")
        with pytest.raises(InputError, match="aotc did not write it"):
            write_generated(tmp_path, {"net.h": "1", "net.c": "1"}, owner="net")
        assert contents(tmp_path) == {"net.c": b"mine"}

    def test_a_record_cannot_remove_files_outside_its_folder(self, tmp_path):
        (tmp_path / "out").mkdir()
        (tmp_path / "precious").write_text("mine")
        (tmp_path / "out/.aotc-net.json").write_text('{"format_version": 1, "files": ["../precious"]}')
        write_generated(tmp_path / "out", {"net.c": "1"}, owner="net")
        assert (tmp_path / "precious").exists()
