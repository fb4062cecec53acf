"""Finds the kernels that a package offers."""

import importlib
import pkgutil
from functools import cache

from aotc.kernels.contract import KernelFactory

PORTABLE = "aotc.kernels"  # the tuned ones are in `aotc.targets`


@cache
def kernels_in(package: str) -> tuple[KernelFactory, ...]:
    """The `KERNELS` of each of its modules, at any depth, in the order of the modules' names."""
    folders = importlib.import_module(package).__path__
    names = sorted(module.name for module in pkgutil.walk_packages(folders, f"{package}."))
    return tuple(factory for name in names for factory in getattr(importlib.import_module(name), "KERNELS", ()))
