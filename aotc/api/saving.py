"""Writes single files whole or not at all."""

import io
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array


def save_bytes(path: Path, contents: bytes) -> None:
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(contents)
            return
        (path := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".aotc-", dir=path.parent) as staging:
            Path(staging, "file").write_bytes(contents)
            Path(staging, "file").replace(path)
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
