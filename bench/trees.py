"""The compiler as it is at a revision or in the working tree, in processes of its own."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

from aotc import InputError, Options, ToolError
from aotc.device.process import scratch_directory
from bench.cache import Cache, digest, file_digest, folders_digest
from bench.workloads import ROOT, Workload

SOURCES = ("aotc", "firmware_templates")


@dataclass(frozen=True)
class Emitted:
    files: dict[str, str] = field(default_factory=dict)  # the key of each one's text in the cache
    seconds: float = 0  # of processor time
    refusal: str = ""


class Tree:
    """Each thread that misses the cache gets one process, which lasts as long as `cleanup`."""

    def __init__(self, folder: Path, cache: Cache, cleanup: ExitStack) -> None:
        self._folder, self._cache, self._cleanup = folder, cache, cleanup
        self._digest = folders_digest(folder, SOURCES)
        self._processes: dict[int, subprocess.Popen[str]] = {}

    def compile(self, workload: Workload) -> Emitted:
        options = workload.options
        key = digest(self._digest, file_digest(workload.model), _given(options.with_paths(file_digest)))
        return Emitted(**self._cache.value("compiled", key, lambda: self._compile(workload.model, options)))

    def _compile(self, model: Path, options: Options) -> dict[str, Any]:
        process = self._process()
        assert process.stdin and process.stdout
        print(json.dumps({"model": str(model), "options": _given(options)}), file=process.stdin, flush=True)
        reply: dict[str, Any] = json.loads(process.stdout.readline() or '{"crash": "Its process ended."}')
        if "crash" in reply:
            raise ToolError(f"The compiler crashed. {reply['crash']}")
        return reply | {"files": {name: self._cache.store_text(text) for name, text in reply.get("files", {}).items()}}

    def _process(self) -> "subprocess.Popen[str]":
        thread = threading.get_ident()
        if thread not in self._processes or self._processes[thread].poll() is not None:
            command = [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))]
            variables = os.environ | {"PYTHONPATH": str(self._folder), "OPENBLAS_NUM_THREADS": "1"}
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables)
            self._processes[thread] = self._cleanup.enter_context(process)
        return self._processes[thread]


@contextmanager
def open_tree(revision: str | None, cache: Cache, repository: Path = ROOT) -> Iterator[Tree]:
    """Without a revision, a copy of the working tree, which may then be edited while the copy is in use."""
    with ExitStack() as cleanup:
        if revision is None:
            folder = cleanup.enter_context(scratch_directory())
            for name in SOURCES:
                shutil.copytree(repository / name, folder / name)
        else:
            folder = _exported(revision, cache, repository)
        yield Tree(folder, cache, cleanup)


def _exported(revision: str, cache: Cache, repository: Path) -> Path:
    def git(*arguments: str) -> bytes:
        return subprocess.run(["git", *arguments], cwd=repository, capture_output=True, check=True).stdout

    def export(folder: Path) -> None:
        zipfile.ZipFile(BytesIO(git("archive", "--format=zip", "-0", commit, *SOURCES))).extractall(folder)

    try:
        commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except subprocess.CalledProcessError:
        raise InputError(f"{revision!r} is not a git revision. Give one, such as HEAD, before any models.") from None
    return cache.entry("trees", commit, export)


def _given(options: Options) -> dict[str, Any]:
    """Without the defaults, so that a tree need not know options that are newer than it."""
    defaults = asdict(Options())
    return {name: value for name, value in asdict(options).items() if value != defaults[name]}
