"""Results on disk, which several checkouts and processes share."""

import gzip
import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


def folders_digest(root: Path, folders: Iterable[str]) -> str:
    files = (path for folder in folders for path in (root / folder).rglob("*") if "__pycache__" not in path.parts)
    return digest({path.relative_to(root).as_posix(): file_digest(path) for path in files if path.is_file()})


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "aotc", "replay")


class Cache:
    """An entry appears whole and never changes. Whoever wants one that is being made waits for it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def entry(self, kind: str, key: str, make: Callable[[Path], object]) -> Path:
        """A file or folder, which `make` writes if it is missing."""
        path = self._folder / kind / key
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    make(draft := path.with_suffix(f".{os.getpid()}"))
                    draft.rename(path)
        return path

    def value(self, kind: str, key: str, compute: Callable[[], Any]) -> Any:
        return json.loads(self.entry(kind, key, lambda path: path.write_text(json.dumps(compute()))).read_text())

    def store_text(self, text: str) -> str:
        key = digest(text)
        self.entry("texts", key, lambda path: path.write_bytes(gzip.compress(text.encode(), compresslevel=1)))
        return key

    def text(self, key: str) -> str:
        return gzip.decompress((self._folder / "texts" / key).read_bytes()).decode()
