"""Checks the calibration data, and gathers what the float model does on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aotc.data import Cases
from aotc.errors import InputError
from aotc.ir import Array, Graph, Tensor
from aotc.ops.indexing import Gather
from aotc.quantize.calibration.batches import Sweep, Values
from aotc.quantize.calibration.channels import Span
from aotc.quantize.calibration.equalizing import Spread, watched
from aotc.quantize.calibration.floats import has_float_weights, is_float
from aotc.quantize.calibration.layers import Group
from aotc.quantize.calibration.network import Network
from aotc.quantize.calibration.ranges import TAIL, Histogram

OUTLYING = 4  # times the peak of the other cases
_MOST_OUTLIERS = 0.04  # any more are part of what the model must handle
_LEAST_CASES = 5  # that say what is usual
_SETTLING, _MOST_REPLAYS = 512, 4  # steps in which a state is given time to reach its range
_LOOKOUTS = 8  # layers in which to look for outliers


def check_cases(cases: Cases, inputs: Sequence[Tensor]) -> None:
    for x, array in zip(inputs, cases.arrays, strict=True):
        peaks = (
            np.maximum(array.reshape(len(array), -1).max(1), -array.reshape(len(array), -1).min(1))
            if is_float(x)
            else np.zeros(1)
        )
        if len(bad := np.flatnonzero(~np.isfinite(peaks))):
            raise InputError(
                f"The calibration data for {x.name!r} holds NaN or infinity in {len(bad):,} of its {len(array):,} "
                f"cases, first in case {bad[0]}. Leave those out."
            )
    if all(array.min() == array.max() for array in cases.arrays):
        sameness = f"every value in it is {cases.arrays[0].flat[0]:g}"
    elif len(cases) > 1 and all((array.min(0) == array.max(0)).all() for array in cases.arrays):
        sameness = f"its {len(cases):,} cases are all the same"
    else:
        return
    raise InputError(f"The calibration data is constant: {sameness}. Give a hundred or so typical inputs.")


@dataclass(frozen=True)
class Survey:
    spreads: Mapping[Tensor, Spread]
    outliers: Array  # their places in the sweep


def survey(graph: Graph, spans: Sequence[Span], sweep: Sweep) -> Survey:
    spreads = {x: Spread(channels) for span in spans for x, channels in watched(span)}
    sums = [node.output for node in graph.walk() if has_float_weights(node)]
    lookouts = [*filter(is_float, graph.inputs), *sums[:: -(-len(sums) // _LOOKOUTS) or 1]]
    peaks = []
    for values in _finite(graph, sweep, [*sums, *filter(is_float, graph.outputs.values())]):
        peaks.append([np.abs(_by_case(graph, values, x)).max(1) for x in lookouts])
        for x, spread in spreads.items():
            spread.add(values[x])
    return Survey(spreads, _outliers(np.concatenate(peaks, 1)) if lookouts else np.zeros(0, int))


def histograms(network: Network, sweep: Sweep) -> dict[Group, Histogram]:
    """Of each group's values as its layers read them."""
    reads = dict.fromkeys(x for layer in network.layers for x in layer.reads)
    reads |= dict.fromkeys(layer.nodes[0].outputs[-1] for layer in network.layers if layer.is_cell)
    graph, remembering = network.graph, {network.group(x) for x in after_feedback(network.graph)}
    if remembering:
        sweep = replace(sweep, chosen=np.tile(sweep.chosen, min(-(-_SETTLING // len(sweep.chosen)), _MOST_REPLAYS)))
    size = min(sweep.size_for(graph), -(-len(sweep.chosen) // TAIL)) if graph.states else sweep.size_for(graph)
    found = {group: Histogram(size if group in remembering else 1) for group in map(network.group, reads)}
    for values in _finite(graph, sweep, list(reads), size):
        for group, histogram in found.items():
            cases = (_by_case(graph, values, x) for x in group.tensors if x in reads)
            histogram.add([each.reshape(1, -1) if group in remembering else each for each in cases])
    for node in network.graph.walk():  # any row of a table may be looked up, and not just those that were
        table = node.inputs[0]
        if type(node.op) is Gather and table.data is not None and network.group(node.output) in found:
            found[network.group(node.output)].add([table.data[None]])
    return found


def after_feedback(graph: Graph) -> set[Tensor]:
    """The tensors that follow from a state which is computed from itself, and so may remember for any time."""

    def after(tensors: Iterable[Tensor]) -> set[Tensor]:
        reached = set(tensors)
        for node in graph.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
        return reached

    stateful = after(each.current for each in graph.states)
    computed = after(x for node in graph.nodes if not node.op.is_plain_copy for x in node.outputs if x in stateful)
    return after(each.current for each in graph.states if each.next in computed & after([each.current]))


def _by_case(graph: Graph, values: Values, x: Tensor) -> Array:
    return values[x].reshape(len(values[graph.inputs[0]]), -1)


def _finite(graph: Graph, sweep: Sweep, tensors: Sequence[Tensor], size: int | None = None) -> Iterable[Values]:
    done = 0
    for values in sweep.batches(graph, size):
        for x in tensors:
            if not (is_finite := np.isfinite(_by_case(graph, values, x)).all(1)).all():
                raise InputError(
                    f"On calibration case {sweep.chosen[done + is_finite.argmin()]}, the float model itself has NaN or "
                    f"infinity in {x.name!r}. Check that the data is scaled as it was in training."
                )
        done += len(values[graph.inputs[0]])
        yield values


def _outliers(peaks: Array) -> Array:
    """From a row for each tensor, the few cases that go far beyond all the others in any."""
    count = peaks.shape[1]
    if count < _LEAST_CASES:
        return np.zeros(0, int)
    usual = np.sort(peaks, 1)[:, -1 - max(1, int(_MOST_OUTLIERS * count)), None]
    return np.flatnonzero(((peaks > OUTLYING * usual) & (usual > 0)).any(0))
