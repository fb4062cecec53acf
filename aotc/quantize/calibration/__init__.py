"""aotc's own quantizer: chooses a float graph's pairs from typical inputs, for `fold_pairs` to fold.

The steps are those of `calibrate`, and docs/quantizing.md describes them.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from aotc.data import Cases
from aotc.errors import BudgetError, InputError
from aotc.ir import Graph
from aotc.progress import Progress
from aotc.quantize.calibration.account import Account
from aotc.quantize.calibration.batches import Sweep
from aotc.quantize.calibration.cells import with_cells
from aotc.quantize.calibration.channels import spans
from aotc.quantize.calibration.detectors import PostProcessing
from aotc.quantize.calibration.dynamic_range import precise_layers
from aotc.quantize.calibration.equalizing import equalized
from aotc.quantize.calibration.judging import Verdict, coarse_inputs, doubts, growing_states, layer_accounts, shortfall
from aotc.quantize.calibration.layers import Layer, Precision, Precisions
from aotc.quantize.calibration.network import Network
from aotc.quantize.calibration.normal_form import normal_form
from aotc.quantize.calibration.observing import check_cases, histograms, survey
from aotc.quantize.calibration.pairing import Pairing
from aotc.quantize.calibration.quality import decibels, worst_noise
from aotc.quantize.calibration.search import Goal, Search

__all__ = ["Account", "Precision", "Request", "calibrate", "check_is_float"]

DEFAULT_GOAL = Goal(noise=0.01, upsets=0.01)
_ATTEMPTS = 3  # at a goal that the sample meets and the whole data does not
_STAGES = 5


@dataclass(frozen=True)
class Request:
    min_snr: float | None = None  # in decibels, in place of the default goal
    precisions: Mapping[str, Precision] = field(default_factory=dict)  # by a layer's name, or under "" for all
    byte_inputs: Collection[str] = ()  # the names of those that must have an 8-bit form
    byte_outputs: Collection[str] = ()

    @property
    def goal(self) -> Goal:
        return DEFAULT_GOAL if self.min_snr is None else Goal(10 ** (-self.min_snr / 10))


def check_is_float(graph: Graph) -> None:
    computed = (x for node in normal_form(graph).walk() for x in node.outputs)
    if any(x.type.quant for x in (*graph.sources, *computed)):
        raise InputError("This model is already quantized. Leave --calibrate out.")


def calibrate(graph: Graph, cases: Cases, request: Request, progress: Progress | None = None) -> tuple[Graph, Account]:
    """The integer graph, whose inputs and outputs are still float."""
    post_processing = PostProcessing.of(graph, request.byte_outputs)
    network, account = _calibrate_network(post_processing.network(), cases, request, progress)
    return post_processing.after(network), account


def _calibrate_network(
    graph: Graph, cases: Cases, request: Request, progress: Progress | None
) -> tuple[Graph, Account]:
    def stage(index: int) -> Progress:
        return lambda share: progress((index + share) / _STAGES) if progress else None

    check_cases(cases, graph.inputs)
    floats = with_cells(normal_form(graph))
    _precisions(Network(floats, request.byte_inputs, request.byte_outputs), request, {})  # a wrong name is told at once
    with np.errstate(all="ignore"):  # what is not finite is refused where it matters
        everything, scalable = Sweep(cases, np.arange(len(cases)), stage(0)), list(spans(floats, request.byte_inputs))
        found = survey(floats, scalable, everything)
        typical = replace(everything, chosen=np.delete(everything.chosen, found.outliers))
        spreads = survey(floats, scalable, typical).spreads if len(found.outliers) else found.spreads
        while True:  # a second time, if channels were rescaled for a layer that turns out to need float
            balanced, rescaled = equalized(floats, scalable, spreads)
            network = Network(balanced, request.byte_inputs, request.byte_outputs)
            pairing = _pairing(network, replace(typical, progress=stage(1)), replace(typical, progress=stage(2)))
            precise = {} if "" in request.precisions else precise_layers(pairing)
            (start, free), aim = _precisions(network, request, precise), request.goal
            in_float = {each.nodes[0].outputs[0] for each in precise if start[each] is Precision.FLOAT32}
            idle = [span for span in rescaled if in_float.issuperset(node.output for node in span.sinks)]
            if not idle:
                break
            scalable = [span for span in scalable if span not in idle]

        search = Search(pairing)
        for _ in range(_ATTEMPTS):
            chosen = search.candidate(precisions := search.widened(start, free, aim))
            verdict = Verdict.of(floats, chosen.graph, replace(typical, progress=stage(3)))
            if verdict.meets(request.goal) or not free or not aim.is_met(on_sample := search.deviations(precisions)):
                break
            aim = replace(aim, noise=0.8 * worst_noise(on_sample) * min(request.goal.noise / verdict.noise, 1))
        layers = layer_accounts(search, chosen, pairing.sample)
    stage(4)(1)

    misses = [] if verdict.meets(request.goal) else [shortfall(verdict, request.goal, layers)]
    if misses and request.min_snr is not None:
        raise BudgetError(misses[0])
    widened = [layer for layer in free if chosen.precisions[layer] is not start[layer]]
    floated = [layer for layer in widened if chosen.precisions[layer] is Precision.FLOAT32 and layer.has_weights]
    return chosen.graph, Account(
        cases=len(cases),
        outliers=tuple(found.outliers.tolist()),
        goal_db=decibels(request.goal.noise),
        reaches_goal=not misses,
        outputs=verdict.outputs(),
        float_accuracy=verdict.float_accuracy,
        accuracy=verdict.accuracy,
        layers=layers,
        equalized=tuple(dict.fromkeys(node.source_names[0] for span in rescaled for node in span.sinks)),
        precise=tuple(dict.fromkeys(layer.name for layer in free if layer in precise)),
        warnings=(
            *misses,
            *coarse_inputs(pairing),
            *growing_states(pairing, chosen.graph),
            *doubts(verdict, len(typical.chosen), floated),
        ),
    )


def _pairing(network: Network, for_ranges: Sweep, for_sample: Sweep) -> Pairing:
    seen = histograms(network, for_ranges)
    targets = {group: each.targets(network.response(group), group.powers) for group, each in seen.items()}
    return Pairing(network, targets, for_sample.sample(network.graph))


def _precisions(network: Network, request: Request, precise: Precisions) -> tuple[dict[Layer, Precision], list[Layer]]:
    """Where each layer starts, and those that the search may widen. A precision for all holds unless a goal is set."""
    everywhere = request.precisions.get("")
    named = {layer: each for name, each in request.precisions.items() if name for layer in network.named(name)}
    start, free = {}, []
    for layer in network.layers:
        start[layer] = layer.nearest(layer.fixed or named.get(layer) or everywhere or precise.get(layer, layer.usual))
        if not (layer.fixed or layer in named or (everywhere and request.min_snr is None)):
            free.append(layer)
    return start, free
