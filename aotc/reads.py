"""Notes every file that this process reads, so that a build system knows when to run it again.

Python's audit events see them all, whoever opens them: a frontend, a library or a user's plugin.
"""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_LIVE_FOLDERS = ("/proc/", "/sys/")  # what is in them always seems new
_recordings: list[set[str]] = []


@contextmanager
def writing_depfile(depfile: Path) -> Iterator[None]:
    """Its rule is for the file of the same name, less the last suffix."""
    with _recording() as paths:
        yield
    depfile.parent.mkdir(parents=True, exist_ok=True)
    depfile.write_bytes(os.fsencode(_make_rules(depfile.with_suffix(""), paths)))


@contextmanager
def _recording() -> Iterator[set[str]]:
    """The paths that are opened for reading. They are hidden from any recording around this one."""
    _listen()
    _recordings.append(paths := set[str]())
    try:
        yield paths
    finally:
        _recordings.pop()


@contextmanager
def unrecorded() -> Iterator[None]:
    """For looking at earlier output, on which nothing depends."""
    if _recordings:
        with _recording():
            yield
    else:
        yield


@cache
def _listen() -> None:
    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _recordings:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_RDWR):
                _recordings[-1].add(str(Path(os.fsdecode(path)).absolute()))

    sys.addaudithook(note)


def _make_rules(target: Path, paths: Iterable[str]) -> str:
    """As `cc -MD -MP` writes them, with one file to a line. Temporary files, which are gone, are left out."""
    sources = {_source_of(path) for path in paths if not path.startswith(_LIVE_FOLDERS)}
    files = [_escaped(path) for path in sorted(sources) if path.is_file()]
    return " \\\n ".join([f"{_escaped(target)}:", *files]) + "\n\n" + "".join(f"{file}:\n" for file in files)


def _source_of(path: str) -> Path:
    """A module that has been imported before is read from its bytecode."""
    if path.endswith(".pyc"):
        with suppress(ValueError):
            return Path(importlib.util.source_from_cache(path))
    return Path(path)


def _escaped(path: Path) -> str:
    return re.sub(r"[ #]", r"\\\g<0>", path.as_posix()).replace("$", "$$")
