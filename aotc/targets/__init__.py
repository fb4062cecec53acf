"""Cores and boards as data, and one package of tiles for each instruction set."""

from aotc.kernels.catalogue import kernels_in
from aotc.kernels.contract import KernelFactory
from aotc.targets.cores import Target


def tuned_kernels(target: Target) -> list[KernelFactory]:
    packages = (f"{__name__}.{name}" for name in target.instruction_sets)
    return [factory for package in packages for factory in kernels_in(package, target.tuning)]
