"""Finds the kernels that a package offers."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache, partial
from typing import Any

from aotc.asm import Microarchitecture
from aotc.kernels.contract import KernelFactory, Operators

PORTABLE = "aotc.kernels"  # the tuned ones are tiles, in `aotc.targets`


@cache
def kernels_in(package: str, tuning: Microarchitecture | None = None) -> tuple[KernelFactory, ...]:
    """The `KERNELS` and the `TILES` of each of its modules, at any depth, in the order of the modules' names."""
    folders = importlib.import_module(package).__path__
    names = sorted(module.name for module in pkgutil.walk_packages(folders, f"{package}."))
    return tuple(factory for name in names for factory in kernels_of(importlib.import_module(name), tuning))


def kernels_of(module: object, tuning: Microarchitecture | None = None) -> list[KernelFactory]:
    tiled = (factory for tile in getattr(module, "TILES", ()) for factory in replace(tile, tuning=tuning).kernels())
    return [*getattr(module, "KERNELS", ()), *tiled]


def origin(factory: KernelFactory) -> tuple[type, Operators]:
    """The class that writes a kernel's code, and what its nodes start with."""
    kind, settings = _unwrapped(factory)
    return (tile.source, tile.computes) if (tile := settings.get("tile")) else (kind, kind.computes)


def name_of(factory: KernelFactory) -> str:
    kind, settings = _unwrapped(factory)
    if tile := settings.get("tile"):
        return (
            f"{tile.name} on {_unwrapped(settings['strategy'])[0].__name__}"
            if "strategy" in settings
            else f"{tile.name}"
        )
    return f"{kind.__name__}({', '.join(f'{key}={value}' for key, value in settings.items())})".removesuffix("()")


def _unwrapped(factory: Any) -> tuple[Any, dict[str, Any]]:
    return (factory.func, factory.keywords) if isinstance(factory, partial) else (factory, {})
