"""Which models the benchmarks compile, for which cores and with which options."""

import argparse
import sys
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc import AotcError, InputError, Options
from aotc.options import CONFIG_NAME

ROOT = Path(__file__).resolve().parents[1]
CORES = ("cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x")
VARIANTS: dict[str, dict[str, Any]] = {
    "default": {},
    "speed": {"optimize": "speed"},
    "ram": {"optimize": "ram"},
    "size": {"optimize": "size"},
    "stream": {"stream_input": True},
    "keep": {"keep_input": True},
    "ram-limit": {"optimize": "speed", "ram_limit": "8K"},
    "flash-limit": {"optimize": "speed", "flash_limit": "40K"},
}
_OWN_FOLDERS = ("bench/models", "hil/models", "tests/frontend/*/exports", "examples/*")
_SUFFIXES = (".tflite", ".onnx", ".aotc")


@dataclass(frozen=True)
class Workload:
    model: Path
    core: str
    variant: str

    @property
    def name(self) -> str:
        return f"{self.model.parent.name}/{self.model.name} {self.core} {self.variant}"

    @property
    def options(self) -> Options:
        """On top of any aotc.toml beside the model."""
        config = self.model.with_name(CONFIG_NAME)
        own = Options.load(config) if config.exists() else Options()
        return own.updated({"target": self.core, **VARIANTS[self.variant]})


def models_in(paths: Iterable[Path]) -> list[Path]:
    """Files, and the models directly in folders."""
    models = []
    for path in map(Path.resolve, paths):
        found = [path] if path.is_file() else sorted(each for each in path.glob("*") if each.suffix in _SUFFIXES)
        if not found:
            raise InputError(f"{path} is neither a model nor a folder that holds any.")
        models += found
    return models


def own_models() -> list[Path]:
    folders = [folder for pattern in _OWN_FOLDERS for folder in sorted(ROOT.glob(pattern))]
    return list({model.read_bytes(): model for model in models_in(folders)}.values())


def add_workload_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", type=Path, help="models, or folders of them, in place of the repository's")
    parser.add_argument("--target", "-t", action="append", metavar="CORE", help="in place of the five metered cores")
    parser.add_argument("--variant", action="append", choices=[*VARIANTS, "all"], help="the options to compile with")
    parser.add_argument("--jobs", "-j", type=int, default=1, help="how many cases at a time (1)")


def chosen_workloads(arguments: argparse.Namespace, *, spread: bool = False) -> list[Workload]:
    """With `spread`, the repository's models take turns with the variants: each has the default on one core."""

    def variants(model: Path, core: str) -> list[str]:
        if arguments.variant:
            return list(VARIANTS if "all" in arguments.variant else arguments.variant)
        if arguments.paths or not spread or core not in CORES:
            return ["default"]
        default, *others = VARIANTS
        seed = zlib.crc32(model.name.encode())  # so that one more model leaves the others' turns as they were
        turn = (seed + CORES.index(core)) % len(CORES)
        return [others[(seed + turn) % len(others)] if turn else default]

    models = models_in(arguments.paths) or own_models()
    cores = arguments.target or CORES
    return [Workload(model, core, variant) for model in models for core in cores for variant in variants(model, core)]


def exit_with(main: Callable[[], int]) -> None:
    try:
        sys.exit(main())
    except AotcError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
