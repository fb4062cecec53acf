"""Finds the kernels that a package offers."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from aotc.kernels.contract import KernelFactory, Operators

PORTABLE = "aotc.kernels"  # the tuned ones are tiles, in `aotc.targets`


@cache
def kernels_in(package: str) -> tuple[KernelFactory, ...]:
    """The `KERNELS` and the `TILES` of each of its modules, at any depth, in the order of the modules' names."""
    folders = importlib.import_module(package).__path__
    names = sorted(module.name for module in pkgutil.walk_packages(folders, f"{package}."))
    return tuple(factory for name in names for factory in kernels_of(importlib.import_module(name)))


def kernels_of(module: object) -> list[KernelFactory]:
    tiled = (factory for tile in getattr(module, "TILES", ()) for factory in tile.kernels())
    return [*getattr(module, "KERNELS", ()), *tiled]


def origin(factory: Any) -> tuple[type, Operators]:
    """The class that writes a kernel's code, and what its nodes start with."""
    kind, tile = getattr(factory, "func", factory), getattr(factory, "keywords", {}).get("tile")
    return (tile.source, tile.computes) if tile else (kind, kind.computes)
