"""Writes generated files into a folder that may also hold the user's own."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from aotc.emit_c.text import GENERATED_MARK
from aotc.errors import InputError

_RECORD_VERSION = 1


def write_generated(directory: Path, files: Mapping[str, str], owner: str) -> None:
    """All of `files` or none, then removes those that the same `owner` wrote last time and did not write now.

    A file is only ever replaced or removed if aotc wrote it: it is in the record, or it says so at its top.
    """
    record = f".aotc-{owner}.json"
    earlier = _recorded(directory / record)
    for name in files:
        if (directory / name).exists() and name not in earlier and not _is_marked(directory / name):
            raise InputError(
                f"{directory / name} is in the way, and aotc did not write it. Move it, or write elsewhere."
            )
    listing = json.dumps({"format_version": _RECORD_VERSION, "files": sorted(files)}, indent=2) + "\n"
    try:
        _write_all(directory, {**files, record: listing})
        for name in earlier - set(files):
            (directory / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Make room, or choose another folder."
        ) from None


def _write_all(directory: Path, files: Mapping[str, str]) -> None:
    """A file that would not change is left alone, so that a build does not recompile it."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".aotc-", dir=directory) as staging:
        moves = []
        for number, (name, text) in enumerate(files.items()):
            path, contents = directory / name, text.encode()
            if not (path.is_file() and path.read_bytes() == contents):
                path.parent.mkdir(parents=True, exist_ok=True)
                moves.append((Path(staging, str(number)), path))
                moves[-1][0].write_bytes(contents)
        for staged, path in moves:
            staged.replace(path)


def _recorded(record: Path) -> set[str]:
    """Only paths that stay inside the folder: the record may have come from anywhere."""
    try:
        names = json.loads(record.read_bytes())["files"]
        inside = record.parent.resolve()
        return {name for name in names if inside in Path(os.path.realpath(inside / name)).parents}
    except (OSError, ValueError, LookupError, TypeError):
        return set()


def _is_marked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return GENERATED_MARK.encode() in file.read(512)
    except OSError:
        return False
