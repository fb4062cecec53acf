"""Chooses the kernel for each node."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from aotc.errors import InputError
from aotc.ir import Node
from aotc.kernels.catalogue import PORTABLE, kernels_in
from aotc.kernels.contract import Job, Kernel, KernelFactory, NotApplicableError
from aotc.kernels.rows import held_bytes, traversal, traversed_rows
from aotc.ops.fused import fuse, stages_of
from aotc.ops.ranges import Ranges

_PLAN_OVER_LAYER = 2  # a plan keeps several layers' rows at once, so it needs at least about this many times one's


@dataclass(frozen=True, eq=False)
class Choice:
    """The kernel for the target's own core, and the portable twin that builds for any other. They may be the same."""

    best: Kernel
    portable: Kernel

    @property
    def node(self) -> Node:
        return self.best.job.node

    @property
    def is_tuned(self) -> bool:
        return self.best is not self.portable


class Preferences(NamedTuple):
    extra_flash_bytes: int  # the most to spend on speed, over the whole model
    ram_exponent: float = 0  # the goal is the least cycles * RAM**this
    cycles_per_held_byte: float = 0


def total_cycles(kernel: Kernel) -> float:
    return kernel.cycles(traversed_rows(kernel))


def applicable(factories: Sequence[KernelFactory], job: Job) -> Iterator[Kernel]:
    for factory in factories:
        try:
            yield factory(job)
        except NotApplicableError:
            continue


def describe(node: Node) -> str:
    """Such as "dense | bias_add: int8[1,64], int8[10,64] -> int32[1,10]". Biases and scalars are left out."""
    operands = ", ".join(str(tensor.type) for tensor in node.inputs if not tensor.is_constant or tensor.type.rank > 1)
    results = ", ".join(str(tensor.type) for tensor in node.outputs)
    return f"{' | '.join(op.name for op in stages_of(node.op))}: {operands} -> {results}"


class _Offers:
    """All that can compute one node. Each tuned kernel has a portable one that traverses the same rows."""

    def __init__(self, job: Job, tuned: Sequence[KernelFactory]) -> None:
        self.portable = list(applicable(kernels_in(PORTABLE), job))
        traversals = set(map(traversal, self.portable))
        self.tuned = [kernel for kernel in applicable(tuned, job) if traversal(kernel) in traversals]
        self.candidates = self.tuned or self.portable

    def choose(self, best: Kernel) -> Choice:
        """The twin shares the plan, so it should ask for no more scratch."""
        if not self.tuned:
            return Choice(best, best)
        twins = [kernel for kernel in self.portable if traversal(kernel) is traversal(best)]
        twin = min(twins, key=lambda each: (max(each.scratch_bytes, best.scratch_bytes), total_cycles(each)))
        return Choice(best, twin)


def select_kernels(
    nodes: Sequence[Node], ranges: Ranges, tuned: Sequence[KernelFactory], preferences: Preferences
) -> list[Choice]:
    """One choice for each node, or several for a fused node that is better computed in parts."""
    covers = [_cover(Job(node, ranges), tuned) for node in nodes]
    if stuck := [node for node, cover in zip(nodes, covers, strict=True) if not cover]:
        lines = "".join(f"\n  {node.label}: {describe(node)}" for node in stuck)
        raise InputError(f"No kernel computes these layers with these types. Quantize them to int8.{lines}")
    offers = [each for cover in covers for each in cover]
    cost = _cost_function(offers, preferences)
    chosen = [min(each.candidates, key=lambda kernel: (kernel.extra_flash_bytes, cost(kernel))) for each in offers]

    def gain(index: int, kernel: Kernel) -> float:
        return cost(chosen[index]) - cost(kernel)

    def price(index: int, kernel: Kernel) -> int:
        return kernel.extra_flash_bytes - chosen[index].extra_flash_bytes

    budget = preferences.extra_flash_bytes
    upgrades = [(i, kernel) for i, each in enumerate(offers) for kernel in each.candidates if price(i, kernel) > 0]
    for index, kernel in sorted(upgrades, key=lambda upgrade: -gain(*upgrade) / price(*upgrade)):
        if gain(index, kernel) > 0 and price(index, kernel) <= budget:
            budget -= price(index, kernel)
            chosen[index] = kernel
    return [each.choose(best) for each, best in zip(offers, chosen, strict=True)]


def _cost_function(offers: Sequence[_Offers], preferences: Preferences) -> Callable[[Kernel], float]:
    """In cycles. A kernel that holds more than the model would need anyway pays for raising the peak."""
    model_cycles = sum(min(map(total_cycles, each.candidates)) for each in offers)
    needed_anyway = _PLAN_OVER_LAYER * max([1, *(min(map(held_bytes, each.candidates)) for each in offers)])

    @cache
    def cost(kernel: Kernel) -> float:
        held = held_bytes(kernel)
        for_peak = model_cycles * preferences.ram_exponent * math.log(max(1, held / needed_anyway))
        return total_cycles(kernel) + for_peak + held * preferences.cycles_per_held_byte

    return cost


def _cover(job: Job, tuned: Sequence[KernelFactory]) -> list[_Offers]:
    """The cheapest way to compute a node, whole or cut into parts. Empty if there is none."""
    whole, stages = _Offers(job, tuned), job.stages
    covers = [[whole]] if whole.portable else []
    for cut in reversed(range(1, len(stages))):
        # A cut through accumulators, or before a mere clamp, never pays: it is only a last resort.
        could_pay = stages[cut - 1].output.type.dtype.size < 4 and len(stages[cut].inputs) > 1
        if could_pay or not covers:
            head, tail = (_cover(Job(fuse(part), job.ranges), tuned) for part in (stages[:cut], stages[cut:]))
            covers += [head + tail] if head and tail else []
    return min(covers, key=lambda cover: sum(min(map(total_cycles, each.candidates)) for each in cover), default=[])
