"""Runs external programs, and leaves neither them nor their scratch files behind."""

import errno
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aotc.errors import InputError, ToolError

Command = Sequence[str | Path]
_SHOWN_CHARACTERS = 3000
_SECONDS_TO_STOP = 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def excerpt(output: str) -> str:
    """The start and the end of a tool's output: one names the first error, the other the last."""
    text, half = output.strip().expandtabs(), _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def split_words(line: str) -> tuple[str, ...]:
    """As a shell would split them, but with no expansion. On Windows a backslash is part of a path."""
    try:
        return tuple(shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line))
    except ValueError as error:
        raise InputError(f"Cannot split {line!r} into words: {error}.") from None


def find_program(*names: str) -> str | None:
    return next(filter(None, map(shutil.which, names)), None)


def _tied_to_us(command: Command) -> Command:
    """On Linux, the kernel can end the program even if this process is killed outright."""
    setpriv = sys.platform == "linux" and find_program("setpriv")
    return [setpriv, "--pdeathsig", "KILL", *command] if setpriv and find_program(str(command[0])) else command


@contextmanager
def started(command: Command, **popen_options: Any) -> Iterator[subprocess.Popen[Any]]:
    """The program runs for no longer than the block, and neither does any that it starts."""
    own_group: dict[str, Any] = {} if sys.platform == "win32" else {"process_group": 0}
    try:
        process = subprocess.Popen(_tied_to_us(command), **own_group, **popen_options)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ToolError(f"Cannot start {command[0]}: {reason}. Check that it is installed and on the PATH.") from None
    with process:
        try:
            yield process
        finally:
            stop(process)


def stop(process: subprocess.Popen[Any]) -> None:
    """Asks first, so that a compiler can remove its temporary files and a programmer can let go of its probe."""
    if process.poll() is not None:
        return
    if sys.platform == "win32":
        process.kill()
        return
    try:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_SECONDS_TO_STOP)
    finally:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def attempt_tool(
    command: Command, *, directory: Path | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end, with its error output merged into `stdout`, whatever its exit status."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with started(command, cwd=directory, text=True, errors="replace", **streams) as process:
        try:
            output, _ = process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            raise _hung(command, seconds) from None
    return subprocess.CompletedProcess(command, process.returncode, output)


def run_tool(command: Command, *, directory: Path | None = None, seconds: float | None = None) -> str:
    """Runs a program that must succeed, and returns what it printed."""
    done = attempt_tool(command, directory=directory, seconds=seconds)
    if done.returncode:
        raise _failed(command, done.returncode, done.stdout)
    return done.stdout


def run_aloud(command: Command, seconds: float) -> None:
    """Runs a program that must succeed, and passes each line that it prints on to the error output."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}  # several flashers are written in Python
    lines: list[str] = []

    def relay(pipe: int) -> None:
        with open(pipe, errors="replace") as output:
            for line in output:
                lines.append(line)
                with suppress(OSError, UnicodeError):  # the program must not be left waiting for a reader
                    print(line, end="", file=sys.stderr, flush=True)

    with started(command, env=environment, **streams) as process:
        assert process.stdout
        # With a descriptor of its own, since a server that the program leaves running may keep the pipe open.
        (reader := threading.Thread(target=relay, args=[os.dup(process.stdout.fileno())], daemon=True)).start()
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise _hung(command, seconds) from None
    reader.join(_SECONDS_TO_STOP)
    if status:
        raise _failed(command, status, "".join(lines))


def _hung(command: Command, seconds: float | None) -> ToolError:
    return ToolError(f"{Path(command[0]).name} did not finish within {seconds:g} s: it seems to hang.")


def _failed(command: Command, status: int, output: str) -> ToolError:
    return ToolError(f"{Path(command[0]).name} failed with status {status}:\n{excerpt(output)}")


@contextmanager
def background(
    command: Command, log: Path, environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Keeps a program running for the length of the block. It prints to `log`, and its input stays open."""
    streams = {"stdin": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with log.open("wb") as file, started(command, cwd=log.parent, env=environment, stdout=file, **streams) as process:
        yield process


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """Gone after the block. A full disk within the block becomes an error for the user."""
    try:
        with tempfile.TemporaryDirectory(prefix="aotc-") as directory:
            yield Path(directory)
    except OSError as error:
        if error.errno not in _NO_ROOM and "No usable temporary directory" not in str(error):
            raise
        raise ToolError(
            f"Cannot write temporary files: {error.strerror}. Make room, or set TMPDIR to another folder."
        ) from None
