"""Boards: a core with a memory map. Each is a TOML file beside this module."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from aotc.errors import unknown
from aotc.targets.cores import Target, find_target

_SHIPPED = Path(__file__).parent

# For each core, an emulated board with room for any model.
_STAND_INS = {
    "cortex-m0plus": "microbit-large",
    "cortex-m3": "mps2-an385",
    "cortex-m4": "mps2-an386",
    "cortex-m7": "mps2-an500",
    "cortex-m33": "mps2-an505",
    "cortex-m55": "mps3-an547",
    "cortex-m85": "mps3-an547",
    "rv32imc": "virt",
    "rv32imac": "virt",
    "rv32imc-zve32x": "virt-vector",
}


@dataclass(frozen=True)
class Region:
    origin: int
    bytes: int


@dataclass(frozen=True)
class Board:
    name: str
    target: Target
    flash: Region
    ram: Region
    vectors: Region | None  # where the core boots from, if that is not the start of flash
    qemu: tuple[str, ...]


def find_board(name: str) -> Board:
    path = _SHIPPED / f"{name}.toml"
    if not path.exists():
        raise unknown("board", name, sorted(file.stem for file in _SHIPPED.glob("*.toml")))
    data = tomllib.loads(path.read_text(encoding="utf-8"))
    vectors = Region(**data["vectors"]) if "vectors" in data else None
    flash, ram = Region(**data["flash"]), Region(**data["ram"])
    return Board(name, find_target(data["target"]), flash, ram, vectors, tuple(data["qemu"]))


def stand_in(target: Target) -> Board:
    """The emulated board that is used when only a core is named."""
    return replace(find_board(_STAND_INS[target.name]), target=target)
