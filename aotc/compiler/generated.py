"""Writes generated files into a folder that may also hold the user's own."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from aotc.emit_c.text import GENERATED_MARK
from aotc.errors import InputError
from aotc.records import read_versioned, to_record
from aotc.saving import save_all

_VERSION_KEY, _VERSION = "format_version", 1


@dataclass(frozen=True)
class _Record:
    """What aotc last wrote."""

    files: tuple[str, ...] = ()
    editable: dict[str, str] = field(default_factory=dict)  # the digest of each, as it was written


def write_generated(
    directory: Path, files: Mapping[str, str], owner: str, editable: Mapping[str, str] | None = None
) -> tuple[Path, ...]:
    """All of the files or none, then removes those that the same `owner` wrote last time and did not write now.

    A file is only ever replaced or removed if aotc wrote it: it is in the record, or it says so at its top.
    One of `editable` becomes the user's once they change it. Those that have are left alone, and returned.
    """
    record, editable = directory / f".aotc-{owner}.json", editable or {}
    try:
        earlier = _read_record(record)
        for path in (directory / name for name in files if name not in earlier.files):
            if path.exists() and not _is_marked(path):
                raise InputError(f"{path} is in the way, and aotc did not write it. Move it, or write elsewhere.")
        present = {name: _digest_of_file(directory / name) for name in (*editable, *earlier.editable)}
        unedited = {name for name, digest in present.items() if digest in (None, earlier.editable.get(name))}
        digests = {name: _digest(text.encode()) for name, text in editable.items()}
        kept = [name for name in editable if name not in unedited and present[name] != digests[name]]
        now = _Record(tuple(sorted(files)), digests | {name: earlier.editable.get(name, "") for name in kept})
        texts = {**files, **{name: text for name, text in editable.items() if name not in kept}}
        texts[record.name] = json.dumps({_VERSION_KEY: _VERSION} | asdict(now), indent=2) + "\n"
        save_all(directory, {name: text.encode() for name, text in texts.items()})
        for name in {*earlier.files, *unedited} - texts.keys():
            if directory.resolve() in Path(os.path.realpath(directory / name)).parents:  # anyone can write a record
                (directory / name).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Make room, or choose another folder."
        ) from None
    return tuple(directory / name for name in kept)


def _read_record(path: Path) -> _Record:
    try:
        return to_record(_Record, read_versioned(path, _VERSION, _VERSION_KEY), path) if path.is_file() else _Record()
    except InputError as error:
        raise InputError(f"{error} Or delete it, with the files that aotc generated beside it.") from None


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
