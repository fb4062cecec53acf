"""Writes generated files into a folder that may also hold the user's own."""

import hashlib
import itertools
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from aotc.emit_c.text import GENERATED_MARK
from aotc.errors import InputError
from aotc.reads import unrecorded
from aotc.records import read_versioned, to_record
from aotc.saving import save_all

_VERSION_KEY, _VERSION = "format_version", 2


@dataclass(frozen=True)
class _Record:
    """What aotc last wrote."""

    files: tuple[str, ...] = ()
    editable: dict[str, str] = field(default_factory=dict)  # the digest of each, as it was written
    digests: dict[str, str] = field(default_factory=dict)  # the same for `files`; version 1 has none


@dataclass(frozen=True)
class Written:
    kept: tuple[Path, ...]  # editable files that have become the user's
    notes: tuple[str, ...]  # on each other file whose edits were set aside


@unrecorded()
def write_generated(
    directory: Path, files: Mapping[str, str], owner: str, editable: Mapping[str, str] | None = None
) -> Written:
    """All of the files or none, then removes those that the same `owner` wrote last time and did not write now.

    A file is only ever replaced or removed if aotc wrote it: it is in the record, or it says so at its top.
    One of `editable` becomes the user's once they change it, and is left alone. Any other that they changed is copied.
    """
    record, editable = directory / f".aotc-{owner}.json", editable or {}
    try:
        earlier = _read_record(record)
        for path in (directory / name for name in files if name not in earlier.files):
            if path.exists() and not _is_marked(path):
                raise InputError(f"{path} is in the way, and aotc did not write it. Move it, or write elsewhere.")
        texts = {name: text.encode() for name, text in {**files, **editable}.items()}
        fresh = {name: _digest(text) for name, text in texts.items()}
        known = [name for name in (*earlier.files, *earlier.editable) if _is_inside(directory, name)]
        present = {name: _digest_of_file(directory / name) for name in (*editable, *known)}
        written = earlier.digests | earlier.editable
        changed = [name for name, digest in present.items() if digest not in (None, written.get(name), fresh.get(name))]
        kept = [name for name in changed if name in editable and name not in earlier.files]
        # Without a digest an edit cannot be told from older output, so only a file that invites edits is copied.
        copies = {
            name: _unused_name(directory, name)
            for name in changed
            if name in earlier.files and (name in earlier.digests or name in editable)
        }
        now = _Record(
            tuple(sorted(files)),
            {name: written.get(name, "") if name in kept else fresh[name] for name in editable},
            {name: fresh[name] for name in sorted(files)},
        )
        texts[record.name] = json.dumps({_VERSION_KEY: _VERSION} | asdict(now), indent=2).encode() + b"\n"
        contents = {copy: (directory / name).read_bytes() for name, copy in copies.items()}
        save_all(directory, contents | {name: text for name, text in texts.items() if name not in kept})
        for name in known:
            if name not in texts and (name in earlier.files or name not in changed):
                (directory / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Make room, or choose another folder."
        ) from None
    notes = (
        f"{directory / name} {'had' if name in written else 'may have'} been edited, and was "
        f"{'replaced' if name in texts else 'removed'}. What it held is in {Path(copy).name}."
        for name, copy in copies.items()
    )
    return Written(tuple(directory / name for name in kept), tuple(notes))


def _read_record(path: Path) -> _Record:
    try:
        return to_record(_Record, read_versioned(path, _VERSION, _VERSION_KEY), path) if path.is_file() else _Record()
    except InputError as error:
        raise InputError(f"{error} Or delete it, with the files that aotc generated beside it.") from None


def _is_inside(directory: Path, name: str) -> bool:
    """Anyone can write a record."""
    return directory.resolve() in Path(os.path.realpath(directory / name)).parents


def _unused_name(directory: Path, name: str) -> str:
    names = (f"{name}.edited{number if number > 1 else ''}" for number in itertools.count(1))
    return next(each for each in names if not os.path.lexists(directory / each))


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents.replace(b"\r\n", b"\n")).hexdigest()  # Git may have changed the line endings


def _digest_of_file(path: Path) -> str | None:
    return _digest(path.read_bytes()) if path.is_file() else None


def _is_marked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return GENERATED_MARK.encode() in file.read(512)
    except OSError:
        return False
