"""Writes files whole or not at all."""

import io
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array
from aotc.reads import unrecorded


def save_all(directory: Path, files: Mapping[str, bytes]) -> None:
    """All of them or none. A file that would not change is left alone, so that a build does not recompile it."""
    directory.mkdir(parents=True, exist_ok=True)
    changed = [name for name, contents in files.items() if not _holds(directory / name, contents)]
    with tempfile.TemporaryDirectory(prefix=".aotc-", dir=directory) as staging:
        moves = {Path(staging, str(number)): directory / name for number, name in enumerate(changed)}
        for staged, name in zip(moves, changed, strict=True):
            staged.write_bytes(files[name])
        for path in moves.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _move(moves)
        except (KeyboardInterrupt, SystemExit):  # stopping now would leave old files among the new
            _move(moves)
            raise


@unrecorded()
def _holds(path: Path, contents: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(contents) and path.read_bytes() == contents


def _move(moves: Mapping[Path, Path]) -> None:
    for staged in filter(Path.exists, moves):
        staged.replace(moves[staged])


def save_bytes(path: Path, contents: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(contents)
            return
        save_all(path.resolve().parent, {path.resolve().name: contents})
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Make room, or choose another path.") from None


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As an .npz file, or as the only array if the path ends in .npy."""
    contents = io.BytesIO()
    if path.suffix.lower() != ".npy":
        np.savez(contents, allow_pickle=False, **arrays)
    elif len(arrays) == 1:
        np.save(contents, next(iter(arrays.values())), allow_pickle=False)
    else:
        raise InputError(f"{path} can hold one array, and there are {len(arrays)}. Name an .npz file.")
    save_bytes(path, contents.getvalue())
