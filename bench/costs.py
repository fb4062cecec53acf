"""Prints each layer's estimated cycles beside the meter's, for layers of 10,000 modelled cycles or more.

The estimate is the planner's: the chosen kernel's `cycles` for each band of the plan, and STEP_CYCLES to call it.
Exits with 1 if one is more than 10% off, if a case fails, or if there is no such layer.
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from aotc import AotcError, BudgetError, InputError
from aotc.compiler.pipeline import Build, build
from aotc.ir import Node
from aotc.kernels.selection import Choice, describe
from bench.c_diff import without_comments
from bench.cache import Cache, default_folder, digest
from bench.metering import measurement_key, meter_build
from bench.workloads import Workload, add_workload_arguments, chosen_workloads, exit_with

LEAST_CYCLES = 10_000
TOLERANCE = 0.10


@dataclass(frozen=True)
class LayerCost:
    core: str
    index: int  # as in the name of its C function
    node: Node
    kernel: str
    bands: int
    estimated: float
    functions: Counter[str]  # metered cycles, callees left out
    assembly: frozenset[str]  # the functions of the model that are not C

    @property
    def description(self) -> str:
        return describe(self.node)

    @property
    def metered(self) -> int:
        return self.functions.total()

    @property
    def ratio(self) -> float:
        return self.estimated / self.metered

    @property
    def is_off(self) -> bool:
        return abs(self.ratio - 1) > TOLERANCE


def layer_costs(workload: Workload, cache: Cache) -> list[LayerCost]:
    """Of every layer that a kernel computes. A new estimate that leaves the C as it was needs no new run."""
    return costs_of(build(workload.model, workload.options), workload, cache)


def costs_of(built: Build, workload: Workload, cache: Cache) -> list[LayerCost]:
    source = without_comments(built.files[f"{built.options.name}.c"])  # with the exact names of its functions
    key = digest(measurement_key(built.files, workload.model, built.options), source)
    metered = cache.value("stepped", key, lambda: _metered_steps(built))
    lowered, steps = built.program.lowered, defaultdict(list)
    for step, functions in zip(built.program.plan.steps, metered, strict=True):
        steps[step.layer].append((lowered.problem.layers[step.layer].step_cycles(step.end - step.first), functions))
    assembly = frozenset(re.findall(r"_ASSEMBLY [^(\n]*?(\w+)\(", source))
    return [
        LayerCost(
            workload.core,
            index,
            task.node,
            task.best.name,
            bands=len(steps[index]),
            estimated=sum(estimate for estimate, _ in steps[index]),
            functions=sum((Counter(functions) for _, functions in steps[index]), Counter[str]()),
            assembly=assembly,
        )
        for index, task in enumerate(lowered.tasks)
        if isinstance(task, Choice)
    ]


def _metered_steps(built: Build) -> Sequence[Counter[str]]:
    profile = meter_build(built).profile
    assert profile
    return profile.step_functions


def layer_lines(layer: LayerCost, *, by_function: bool) -> list[str]:
    figures = f"{layer.estimated:12,.0f} {layer.metered:12,} {layer.ratio:6.2f}{' !' if layer.is_off else '  '}"
    lines = [f"{layer.index:5} {layer.bands:5} {figures} {layer.kernel:24} {layer.description}"]
    for name, cycles in layer.functions.most_common() if by_function else ():
        language = "assembly" if name in layer.assembly else "C"
        lines.append(f"{cycles:37,} {cycles / layer.metered:6.0%}     {language:8} {name}")
    return lines


def summary_lines(layers: Sequence[LayerCost]) -> list[str]:
    by_kernel = defaultdict(list)
    for layer in layers:
        by_kernel[layer.core, layer.kernel].append(layer)
    lines = [f"{'Core':16} {'Kernel':28} Layers   Off  Least   Most  Overall"]
    for (core, kernel), own in sorted(by_kernel.items()):
        ratios, off = [layer.ratio for layer in own], sum(layer.is_off for layer in own)
        overall = sum(layer.estimated for layer in own) / sum(layer.metered for layer in own)
        lines.append(f"{core:16} {kernel:28} {len(own):6} {off:5} {min(ratios):6.2f} {max(ratios):6.2f} {overall:8.2f}")
    return [*lines, f"{sum(layer.is_off for layer in layers)} of {len(layers)} layers are over {TOLERANCE:.0%} off."]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_arguments(parser)
    parser.add_argument("--functions", action="store_true", help="split each layer's metered cycles by function")
    arguments, cache = parser.parse_intermixed_args(), Cache(default_folder())
    layers, has_failed = list[LayerCost](), False
    print(f"Layer Bands {'Estimated':>12} {'Metered':>12}  Ratio   Kernel", flush=True)
    with ProcessPoolExecutor(max(1, arguments.jobs)) as pool:
        jobs = [(workload, pool.submit(layer_costs, workload, cache)) for workload in chosen_workloads(arguments)]
        for workload, job in jobs:
            try:
                large = [layer for layer in job.result() if layer.metered >= LEAST_CYCLES]
                lines = [line for layer in large for line in layer_lines(layer, by_function=arguments.functions)]
                layers += large
            except (InputError, BudgetError) as error:
                lines = [f"    refused: {error}"]
            except AotcError as error:
                lines, has_failed = [f"    FAILED: {error}"], True
            print(workload.name, *lines, sep="\n", flush=True)
    print("", *summary_lines(layers), sep="\n")
    return has_failed or not layers or any(layer.is_off for layer in layers)


if __name__ == "__main__":
    exit_with(main)
