"""Chooses how many of a sliding window's rows to keep, and says what that saves."""

import math
from collections.abc import Callable, Iterator

from aotc.compiler.fitting import Fit, OverLimitError
from aotc.compiler.goals import size_cost
from aotc.ir import Graph, Node
from aotc.options import Options
from aotc.passes.sliding import Demand, Motions, Reuse
from aotc.plan import Estimate

_HOPS_NAMED = 3
_SPARED = {Reuse.NEWEST: "rows that only the window's padded start reads are", Reuse.NONE: "every row is"}


def fit_reuse(graph: Graph, fit_with: Callable[[Reuse], Fit], options: Options) -> tuple[Reuse, Fit]:
    """`graph` is as `reuse_rows` finds it. Keeping fewer rows spends cycles to save RAM."""
    fits, refusals = dict[Reuse, Fit](), list[OverLimitError]()
    demands = _distinct_demands(graph)
    for reuse, demand in demands.items():
        if all(_could_beat(fit, demand, demands[earlier], options) for earlier, fit in fits.items()):
            try:
                fits[reuse] = fit_with(reuse)
            except OverLimitError as refusal:
                refusals.append(refusal)
    if not fits:
        raise min(refusals, key=lambda each: each.distance)

    def cost(fit: Fit) -> float:
        memory = fit.emitter.memory
        balanced = Estimate(fit.emitter.program.plan.cycles, memory.ram).cost
        return {"ram": memory.ram, "size": size_cost(fit.emitter)}.get(options.optimize, balanced)

    return min(fits.items(), key=lambda pair: cost(pair[1]))


def hop_notes(graph: Graph, reuse: Reuse, hop: int) -> Iterator[str]:
    """`hop` is in the user's rows."""
    motions = Motions(graph)
    if not motions.windows:  # no output depends on the input
        return
    window, op = [*motions.windows.items()][-1]  # any before it are those of a front end
    rows, whole = window.output.shape[op.axis] * hop // op.hop, graph.multiplications
    each = f" of {op.hop // hop:,} elements" if op.hop > hop else ""
    yield f"The window moves by {hop:,} of its {rows:,} rows{each}, along axis {op.axis} of {window.label!r}."
    if (count := Demand(motions, reuse).multiplications) < whole:
        yield f"A run makes {count:,} multiplications, {1 - count / whole:.1%} fewer than the whole window's {whole:,}."
    elif whole:
        yield f"A run saves none of the whole window's {whole:,} multiplications."
    if (fewest := Demand(motions).multiplications) < count:
        yield (
            f"To save RAM, {_SPARED[reuse]} computed again. With --optimize speed and room enough, "
            f"it would make {fewest:,}."
        )
    if ends := _ends(motions):
        end = next((node for node in ends if _misfit(motions, node)), ends[-1])
        yield f"The saving ends at layer {end.label!r}, {_reason(motions, end)}."
    if better := _better_hops(motions, window, op.hop // hop):
        named = sorted(sorted(better, key=better.__getitem__)[:_HOPS_NAMED])
        listed = ", ".join(f"--hop {each} ({better[each]:,} multiplications)" for each in named)
        yield f"These hops take the saving further: {listed}."


def _distinct_demands(graph: Graph) -> dict[Reuse, Demand]:
    motions, found = Motions(graph), dict[Reuse, Demand]()
    for reuse in Reuse:
        demand = Demand(motions, reuse)
        if all(demand.supplies != each.supplies for each in found.values()):
            found[reuse] = demand
    return found


def _could_beat(fit: Fit, leaner: Demand, fitted: Demand, options: Options) -> bool:
    """Planning takes time, so the multiplications and the bytes that are kept rule out what they can."""
    if options.optimize in ("ram", "size"):
        return True
    if options.optimize == "speed" or options.ram_limit is not None:
        return False
    hoped = Estimate(leaner.multiplications, leaner.kept_bytes)
    return hoped.cost <= Estimate(fitted.multiplications, fit.emitter.memory.ram).cost


def _ends(motions: Motions) -> list[Node]:
    """The layers that read rows of an earlier run, and have none of their own to pass on."""
    reusable = motions.reusable
    return [
        node for node in motions.graph.nodes if reusable.intersection(node.inputs) and reusable.isdisjoint(node.outputs)
    ]


def _misfit(motions: Motions, node: Node) -> tuple[int, int] | None:
    """A stride of the layer's, and the hop at its input that it does not divide."""
    for x, reach in zip(node.inputs, motions.reaches.get(node, ()), strict=False):
        if reach and motions.of[x].hop % reach.stride and node.output.shape[motions.of[node.output].axis] > 1:
            return reach.stride, motions.of[x].hop
    return None


def _reason(motions: Motions, node: Node) -> str:
    if misfit := _misfit(motions, node):
        return "whose stride of {:,} does not divide the hop, which is {:,} there".format(*misfit)
    if node in motions.reaches and node.output.shape[motions.of[node.output].axis] == 1:
        return "whose only row is new in every run"
    if node in motions.reaches:
        return "each of whose rows is new, or changed by padding"
    if any(not x.is_constant and x not in motions.of for x in node.inputs):
        return "which also reads values that do not slide with the window"
    return "which does not compute each row alike from those near it"


def _better_hops(motions: Motions, window: Node, row_length: int) -> dict[int, int]:
    """The multiplications of the hops on either side that get past a stride, and likewise past the next."""
    own, found, step = motions.of[window.output], dict[int, int](), row_length
    reached, trial = motions.reusable, motions
    while misfits := [misfit for node in _ends(trial) if (misfit := _misfit(trial, node))]:
        tried = trial.of[window.output].hop
        step = math.lcm(step, *(tried * stride // hop for stride, hop in misfits))
        earlier = set(reached)
        for hop in filter(None, {own.hop // step * step, -(-own.hop // step) * step}):
            if (other := Motions(motions.graph, {window: hop})).reusable - earlier:
                found[hop // row_length] = Demand(other).multiplications
                reached = reached | other.reusable
        trial = Motions(motions.graph, {window: step})
    return found
