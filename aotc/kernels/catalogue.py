"""Finds the kernels that a package offers."""

import importlib
import importlib.util
import pkgutil
from functools import cache

from aotc.kernels.contract import KernelFactory

PORTABLE = "aotc.kernels.portable"


@cache
def kernels_in(package: str) -> tuple[KernelFactory, ...]:
    """The `KERNELS` of each of its modules, in the order of the modules' names."""
    spec = importlib.util.find_spec(package)
    names = sorted(module.name for module in pkgutil.iter_modules(spec.submodule_search_locations if spec else []))
    modules = [importlib.import_module(f"{package}.{name}") for name in names]
    return tuple(factory for module in modules for factory in getattr(module, "KERNELS", ()))
