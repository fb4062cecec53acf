"""Chooses the kernel for each node."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from aotc.errors import InputError
from aotc.ir import Node
from aotc.kernels.abreast import Abreast, jobs_abreast
from aotc.kernels.catalogue import PORTABLE, kernels_in
from aotc.kernels.contract import Job, Kernel, KernelFactory, NotApplicableError, is_one_of
from aotc.kernels.fetching import weight_bytes
from aotc.kernels.footprints import footprint
from aotc.kernels.gemm.tied import tied_nodes
from aotc.kernels.knapsack import Upgrade, worthiest
from aotc.kernels.linear import storages
from aotc.kernels.one_row import OneRow, as_one_row
from aotc.kernels.rows import held_bytes, traversal, traversed_rows
from aotc.kernels.thrift import Way, flash_bytes, thriftiest
from aotc.ops.fused import fuse, stages_of
from aotc.ops.table import Table
from aotc.plan import FastRam, Footprint, Waits

_ONE_ROW_SHARE = 0.88  # of the cycles that a layer takes row by row


@dataclass(frozen=True, eq=False)
class Choice:
    """The kernel for the target's own core, and the portable twin that builds for any other. They may be the same."""

    best: Kernel
    portable: Kernel
    extra_ram_bytes: int = 0  # what the best one holds beyond the leanest that was on offer
    tile_ram_bytes: int = 0  # if it is a tile: what even the leanest holds beyond portable C

    @property
    def node(self) -> Node:
        return self.best.job.node

    @property
    def is_tuned(self) -> bool:
        return self.best is not self.portable

    @cached_property
    def footprint(self) -> Footprint:
        return footprint(self.best)


class Preferences(NamedTuple):
    extra_flash_bytes: int  # the most to spend on speed, over the whole model
    extra_ram_bytes: float = math.inf  # the most that any one layer may hold beyond its leanest kernel
    least_gain: float = 0  # the cycles that each byte of that flash must save
    yields_to_portable: bool = False  # whether portable C counts as a layer's leanest kernel, though it has tiles
    takes_tiles: bool = True  # at all. It decides how nodes are cut, so a selector is made with tiles or without.
    keeps_rows: bool = False  # whether no layer that can go row by row may ask for its tensors whole
    share_bytes: float = math.inf  # beyond which no flash is spent on a layer's weights, since they are fetched
    thrift: float = 0  # the percentage of the model's cycles that each 1% of its flash must save


def total_cycles(kernel: Kernel) -> float:
    return kernel.cycles(traversed_rows(kernel))


Cost = Callable[[Kernel], float]


def cost_under(waits: Waits | None, fast_ram: FastRam | None = None) -> Cost:
    """A kernel's cycles, with its stalls."""

    def cost(kernel: Kernel) -> float:
        cycles = total_cycles(kernel)
        in_ram = fast_ram.stalls(kernel.scratch_bytes, cycles) if fast_ram else 0
        if not waits:
            return cycles + in_ram
        held = kernel.scratch_bytes + sum(each.type.nbytes for each in kernel.operands if not each.is_constant)
        return waits.hoped_cycles(footprint(kernel), held, kernel.job.runs) + in_ram

    return cache(cost) if waits or fast_ram else total_cycles


def fastest(kernels: Iterable[Kernel], cost: Cost = total_cycles) -> Kernel:
    """A tile's cost takes generating its code, so those that cannot win are not asked."""
    best, *others = sorted(kernels, key=lambda kernel: kernel.least_cycles)
    for kernel in others:
        if _gain(best, kernel, cost) > 0:
            best = kernel
    return best


def _gain(before: Kernel, after: Kernel, cost: Cost) -> float:
    """In cycles, or 0 if it cannot be positive."""
    return cost(before) - cost(after) if after.least_cycles < cost(before) else 0


def applicable(factories: Sequence[KernelFactory], job: Job) -> Iterator[Kernel]:
    for factory in factories:
        try:
            yield factory(job)
        except NotApplicableError:
            continue


def _in_every_storage(factories: Sequence[KernelFactory], job: Job) -> Iterator[Kernel]:
    for each, extra_bytes in job.shared(storages).items():
        for kernel in applicable(factories, each):
            kernel.extra_flash_bytes += extra_bytes
            yield kernel


def _portable_kernels(job: Job) -> list[Kernel]:
    """Selectors with tiles and without have them in common, and so pack their constants once."""
    return list(_in_every_storage(kernels_in(PORTABLE), job))


def describe(node: Node) -> str:
    """Such as "dense | bias_add: int8[1,64], int8[10,64] -> int32[1,10]". Biases and scalars are left out."""
    operands = ", ".join(str(tensor.type) for tensor in node.inputs if not tensor.is_constant or tensor.type.rank > 1)
    results = ", ".join(str(tensor.type) for tensor in node.outputs)
    return f"{' | '.join(op.name for op in stages_of(node.op))}: {operands} -> {results}"


class _Offers:
    """All that can compute one node. Each tuned kernel has a portable one that traverses the same rows."""

    def __init__(self, job: Job, tuned: Sequence[KernelFactory]) -> None:
        self.portable = job.shared(_portable_kernels)
        traversals = set(map(traversal, self.portable))
        self.tuned = [kernel for kernel in _in_every_storage(tuned, job) if traversal(kernel) in traversals]
        for twin in job.shared(jobs_abreast) if self.tuned else ():
            self.tuned += [Abreast(job, kernel) for kernel in _in_every_storage(tuned, twin)]
        self.candidates = self.tuned or self.portable
        self.choose = cache(self._choice)
        if self.portable and (joined := job.shared(as_one_row)):
            self._offer_as_one_row(job, _Offers(joined, tuned))

    def _offer_as_one_row(self, job: Job, joined: "_Offers") -> None:
        """Only what is much faster, for it keeps the layer from being computed in bands."""
        is_first_tile = bool(joined.tuned and not self.tuned)
        if self.tuned and not joined.tuned:
            return
        bound = math.inf if is_first_tile else _ONE_ROW_SHARE * total_cycles(fastest(self.candidates))
        faster = [each for each in joined.candidates if each.least_cycles < bound and total_cycles(each) < bound]
        offered: list[Kernel] = [OneRow(job, each) for each in faster]
        self.candidates = [*self.candidates, *offered]
        self.tuned = [*self.tuned, *offered] if joined.tuned else []
        self.portable = [*self.portable, *(OneRow(job, each) for each in joined.portable)]

    def charge_for_weights(self) -> None:
        """Of a layer that shares its weights. A tile that packs them with its multipliers stores them again."""
        for kernel in self.tuned:
            kernel.extra_flash_bytes += (not kernel.keeps_weights_apart) * kernel.job.node.inputs[1].type.elements
        if not any(kernel.keeps_weights_apart for kernel in self.tuned):
            self.candidates = [*self.tuned, *self.portable]

    @cached_property
    def extra_ram_bytes(self) -> dict[Kernel, int]:
        """Beyond the leanest candidate, which is therefore always allowed."""
        least = _least_held(self.candidates)
        return {kernel: max(0, held_bytes(kernel) - least) for kernel in self.candidates}

    @cached_property
    def tile_ram_bytes(self) -> int:
        return max(0, _least_held(self.candidates) - _least_held(self.portable))

    def allowed(self, preferences: Preferences) -> list[Kernel]:
        most = preferences.extra_ram_bytes - preferences.yields_to_portable * self.tile_ram_bytes
        within = [kernel for kernel, extra in self.extra_ram_bytes.items() if extra <= most]
        if not within:
            most = _least_held(self.portable) + preferences.extra_ram_bytes
            within = [kernel for kernel in self.portable if held_bytes(kernel) <= most]
        if preferences.share_bytes < math.inf and (weights := weight_bytes(within[0].job.node)):
            spare = max(preferences.share_bytes - weights, min(kernel.extra_flash_bytes for kernel in within))
            within = [kernel for kernel in within if kernel.extra_flash_bytes <= spare]
        return [kernel for kernel in within if not (preferences.keeps_rows and isinstance(kernel, OneRow))] or within

    def _choice(self, best: Kernel) -> Choice:
        """The twin shares the plan, so it should ask for no more scratch."""
        is_tuned = best in self.tuned
        twins = [kernel for kernel in self.portable if traversal(kernel) is traversal(best)] if is_tuned else [best]
        twin = min(twins, key=lambda each: (max(each.scratch_bytes, best.scratch_bytes), total_cycles(each)))
        return Choice(best, twin, self.extra_ram_bytes.get(best, 0), is_tuned * self.tile_ram_bytes)


def _least_held(kernels: Iterable[Kernel]) -> int:
    """Among those that take the least flash."""
    return min((kernel.extra_flash_bytes, held_bytes(kernel)) for kernel in kernels)[1]


class Selector:
    """Finds what applies once, and then chooses quickly under any preferences."""

    def __init__(
        self,
        jobs: Sequence[Job],
        tuned: Sequence[KernelFactory],
        by_rows: Container[Node] = (),
        waits: Waits | None = None,
        fast_ram: FastRam | None = None,
        fastest_only: Container[Node] = (),
    ) -> None:
        """A node that is to go `by_rows` keeps them under any preferences. Thrift passes over the `fastest_only`."""
        self._by_rows, self._fastest_only = by_rows, fastest_only
        self._cost, self._footprint = cost_under(waits, fast_ram), cache(footprint)
        nodes, covers = [job.node for job in jobs], [_cover(job, tuned) for job in jobs]
        if stuck := [node for node, cover in zip(nodes, covers, strict=True) if not cover]:
            lines = "".join(f"\n  {node.label}: {describe(node)}" for node in stuck)
            raise InputError(f"No kernel computes these layers with these types. Quantize them to int8.{lines}")
        self._offers = [each for cover in covers for each in cover]
        tied = tied_nodes(nodes)
        for offers in (cover[0] for node, cover in zip(nodes, covers, strict=True) if node in tied):
            offers.charge_for_weights()
        self._nodes = [node for node, cover in zip(nodes, covers, strict=True) for _ in cover]
        self._runs = [job.runs for job, cover in zip(jobs, covers, strict=True) for _ in cover]

    def choose_by_node(self, preferences: Preferences) -> dict[Node, list[Choice]]:
        found: dict[Node, list[Choice]] = {}
        for node, choice in zip(self._nodes, self.choose(preferences), strict=True):
            found.setdefault(node, []).append(choice)
        return found

    def choose(self, preferences: Preferences) -> list[Choice]:
        """One choice for each node, or several for a fused node that is better computed in parts."""
        own = (preferences._replace(keeps_rows=True) if node in self._by_rows else preferences for node in self._nodes)
        allowed = list(map(_Offers.allowed, self._offers, own))
        chosen = [fastest(_smallest(each), self._cost) for each in allowed]
        offered = [self._upgrades(*each, preferences) for each in zip(chosen, allowed, self._runs, strict=True)]
        bought = worthiest([list(each.values()) for each in offered], preferences.extra_flash_bytes)
        for layer, index in bought.items():
            chosen[layer] = list(offered[layer])[index]
        if preferences.thrift and chosen:
            others = [() if node in self._fastest_only else own for node, own in zip(self._nodes, allowed, strict=True)]
            chosen = self._thrifty(chosen, others, preferences.thrift)
        return [each.choose(best) for each, best in zip(self._offers, chosen, strict=True)]

    def _upgrades(
        self, plain: Kernel, allowed: Sequence[Kernel], runs: int, preferences: Preferences
    ) -> dict[Kernel, Upgrade]:
        """Each is worth the cycles that it saves beyond the least that its flash must."""
        found = {}
        for kernel in allowed:
            price = kernel.extra_flash_bytes - plain.extra_flash_bytes
            if 0 < price <= preferences.extra_flash_bytes:
                found[kernel] = Upgrade(price, runs * _gain(plain, kernel, self._cost) - preferences.least_gain * price)
        return {kernel: upgrade for kernel, upgrade in found.items() if upgrade.worth > 0}

    def _thrifty(self, chosen: Sequence[Kernel], allowed: Sequence[Sequence[Kernel]], thrift: float) -> list[Kernel]:
        """To know a kernel's flash takes emitting it, so only those are asked whose delay the savings could repay."""

        def way(kernel: Kernel, runs: int) -> Way:
            found = self._footprint(kernel)
            return Way(runs * self._cost(kernel), {**found.code, **found.constants})

        def rivals(best: Kernel, others: Sequence[Kernel], runs: int) -> list[Kernel]:
            spared = sum(self._footprint(best).code.values()) + best.extra_flash_bytes
            most = self._cost(best) + cycles_per_byte * spared / runs
            within = (each for each in others if each is not best and each.extra_flash_bytes <= best.extra_flash_bytes)
            return [best, *(each for each in within if each.least_cycles < most and self._cost(each) < most)]

        first = list(map(way, chosen, self._runs))
        cycles_per_byte = thrift * sum(each.cycles for each in first) / max(1, flash_bytes(first))
        kernels = list(map(rivals, chosen, allowed, self._runs))
        ways = [[way(kernel, runs) for kernel in each] for each, runs in zip(kernels, self._runs, strict=True)]
        return [each[index] for each, index in zip(kernels, thriftiest(ways, cycles_per_byte), strict=True)]


def _smallest(kernels: Sequence[Kernel]) -> list[Kernel]:
    least = min(kernel.extra_flash_bytes for kernel in kernels)
    return [kernel for kernel in kernels if kernel.extra_flash_bytes == least]


def _cuts(job: Job) -> dict[int, list[Job]]:
    """By the first stage of the tail, the jobs for the head and the tail."""
    stages = job.stages
    return {cut: [replace(job, node=fuse(x)) for x in (stages[:cut], stages[cut:])] for cut in range(1, len(stages))}


def _cover(job: Job, tuned: Sequence[KernelFactory]) -> list[_Offers]:
    """The cheapest way to compute a node, whole or cut into parts. Empty if there is none."""
    whole, stages = _Offers(job, tuned), job.stages
    covers = [[whole]] if whole.portable else []
    for cut in reversed(range(1, len(stages))):
        # A cut through accumulators, or before a mere clamp, never pays: it is only a last resort.
        has_own_tiles = len(stages[cut].inputs) > 1 or is_one_of(stages[cut].op, Table)
        could_pay = stages[cut - 1].output.type.dtype.size < 4 and has_own_tiles
        if could_pay or not covers:
            head, tail = (_cover(part, tuned) for part in job.shared(_cuts)[cut])
            covers += [head + tail] if head and tail else []
    # The estimates of portable kernels know no core, so they are not held against those of tuned ones.
    covers = [cover for cover in covers if cover[0].tuned] or covers
    if len(covers) < 2:
        return covers[0] if covers else []
    return min(covers, key=lambda cover: sum(total_cycles(fastest(each.candidates)) for each in cover))
