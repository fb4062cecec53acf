"""Runs external programs, and never leaves one behind."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from aotc.errors import InputError, ToolError

Command = Sequence[str | Path]
_SHOWN_CHARACTERS = 3000


def excerpt(output: str) -> str:
    """The start and the end of a tool's output: one names the first error, the other the last."""
    text, half = output.strip(), _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def split_words(line: str) -> tuple[str, ...]:
    """As a shell would split them, but with no expansion. On Windows a backslash is part of a path."""
    try:
        return tuple(shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line))
    except ValueError as error:
        raise InputError(f"Cannot split {line!r} into words: {error}.") from None


def find_program(*names: str) -> str | None:
    return next(filter(None, map(shutil.which, names)), None)


def _cannot_start(command: Command, error: OSError) -> ToolError:
    return ToolError(f"Cannot start {command[0]}: {error.strerror}. Check that it is installed and on the PATH.")


def _tied_to_us(command: Command) -> Command:
    """On Linux, the kernel can end the program even if this process is killed outright."""
    setpriv = sys.platform == "linux" and find_program("setpriv")
    return [setpriv, "--pdeathsig", "KILL", *command] if setpriv and find_program(str(command[0])) else command


def attempt_tool(
    command: Command, *, directory: Path | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end, with its error output merged into `stdout`, whatever its exit status."""
    try:
        return subprocess.run(
            _tied_to_us(command) if seconds else command,
            cwd=directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{Path(command[0]).name} did not finish within {seconds:g} s: it seems to hang.") from None
    except OSError as error:
        raise _cannot_start(command, error) from None


def run_tool(command: Command, *, directory: Path | None = None, seconds: float | None = None) -> str:
    """Runs a program that must succeed, and returns what it printed."""
    done = attempt_tool(command, directory=directory, seconds=seconds)
    if done.returncode:
        raise ToolError(f"{Path(command[0]).name} failed with status {done.returncode}:\n{excerpt(done.stdout)}")
    return done.stdout


@contextmanager
def background(
    command: Command, log: Path, environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Keeps a program running for the length of the block. It prints to `log`, and its input stays open."""
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                _tied_to_us(command),
                cwd=log.parent,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        except OSError as error:
            raise _cannot_start(command, error) from None
    with process:
        try:
            yield process
        finally:
            process.kill()
