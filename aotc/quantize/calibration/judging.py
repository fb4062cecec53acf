"""Holds a quantized model to the float one on all the cases, and says what is wrong and what would cure it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from aotc.data.labels import class_numbers, predicted_class
from aotc.ir import DType, Graph
from aotc.problems import some
from aotc.quantize.calibration.account import LayerAccount, OutputAccount
from aotc.quantize.calibration.batches import Sample, Sweep
from aotc.quantize.calibration.floats import is_float
from aotc.quantize.calibration.layers import Layer, Precision
from aotc.quantize.calibration.observing import after_feedback
from aotc.quantize.calibration.pairing import Pairing
from aotc.quantize.calibration.quality import Deviation, decibels, worst_noise
from aotc.quantize.calibration.search import Candidate, Goal, Search

_WORST = 3  # layers that get a cure
_WORTH_A_CURE = 0.1  # of the error
_FEW_CASES = 16
_MOST_AXES = 64  # of a sensor; a longer dimension is time or space
_FEW_STEPS = 16
_GROWTH = 1.4  # of a state, from the first half of the data to its last quarter
_ACCURACY_LOST = 0.015


@dataclass(frozen=True)
class Verdict:
    deviations: dict[str, Deviation]
    float_accuracy: float | None
    accuracy: float | None

    @classmethod
    def of(cls, floats: Graph, quantized: Graph, sweep: Sweep) -> "Verdict":
        deviations = {name: Deviation(x) for name, x in floats.outputs.items()}
        labels = None if sweep.cases.labels is None else class_numbers(sweep.cases.labels, len(sweep.cases))
        size, right, done = sweep.size_for(floats), np.zeros(2), 0
        for wanted, got in zip(sweep.batches(floats, size), sweep.batches(quantized, size), strict=True):
            for name, deviation in deviations.items():
                deviation.add(got[quantized.outputs[name]], wanted[floats.outputs[name]])
            if labels is not None:
                for index, (graph, values) in enumerate(((floats, wanted), (quantized, got))):
                    first = next(iter(graph.outputs.values()))
                    classes = [predicted_class(each, first.type) for each in values[first]]
                    right[index] += np.count_nonzero(labels[sweep.chosen[done : done + size]] == classes)
            done += size
        before, after = (None, None) if labels is None else (right / len(sweep.chosen)).tolist()
        return cls(deviations, before, after)

    @property
    def noise(self) -> float:
        return worst_noise(list(self.deviations.values()))

    def meets(self, goal: Goal) -> bool:
        return goal.is_met(list(self.deviations.values()))

    def outputs(self) -> tuple[OutputAccount, ...]:
        return tuple(
            OutputAccount(name, decibels(each.noise) if each.is_float else None, each.greatest_error, each.agreement)
            for name, each in self.deviations.items()
        )


def layer_accounts(search: Search, chosen: Candidate, sample: Sample) -> tuple[LayerAccount, ...]:
    noises = {layer: search.noise(layer, precision) for layer, precision in chosen.precisions.items()}
    total = sum(noises.values()) or 1
    worst = [each for each in sorted(noises, key=noises.__getitem__)[-_WORST:] if noises[each] > _WORTH_A_CURE * total]
    in_float = {(node.op, node.origins) for node in chosen.graph.walk() if is_float(node.inputs[0])}

    def account(layer: Layer, precision: Precision) -> LayerAccount:
        x = layer.nodes[-1].outputs[0]
        is_measurable = is_float(x) and np.isfinite(sample[x]).all()
        is_looked_up = layer.is_table and precision is Precision.INT8
        stays = not is_looked_up and (layer.nodes[0].op, layer.nodes[0].origins) in in_float  # for want of a kernel
        return LayerAccount(
            layer.name,
            layer.operator,
            str(Precision.FLOAT32 if stays and not layer.edge else precision),
            layer.multiplications,
            decibels(Deviation(x).add(chosen.paired.values[x], sample[x]).noise) if is_measurable else None,
            round(noises[layer] / total, 4),
            _cure(search, layer, precision) if layer in worst else None,
        )

    return tuple(account(*each) for each in chosen.precisions.items())


def _cure(search: Search, layer: Layer, precision: Precision) -> str:
    if layer.fixed:
        return f"--{layer.edge}-type {shlex.quote(f'{layer.name}=float32')}"
    finer = list(Precision)[list(Precision).index(precision) + 1 :]
    enough = next(each for each in finer if search.noise(layer, each) <= search.noise(layer, precision) / 2)
    return f"--precision {shlex.quote(f'{layer.name}={enough}')}"


def shortfall(verdict: Verdict, goal: Goal, layers: Sequence[LayerAccount]) -> str:
    if not any(each.is_float for each in verdict.deviations.values()):
        fault = f"changes {max(1 - (each.agreement or 0) for each in verdict.deviations.values()):.1%} of the labels"
    elif verdict.noise > goal.noise:
        fault = f"has a signal-to-noise ratio of {decibels(verdict.noise)} dB, "
        fault += f"short of the goal of {decibels(goal.noise):g} dB"
    else:
        fault = (
            f"changes a clear top class in {max(each.upsets for each in verdict.deviations.values()):.1%} of the cases"
        )
    worst = max(layers, key=lambda layer: layer.error_share)
    cure = f" {worst.error_share:.0%} of the error is from {worst.name!r}: try {worst.cure}." if worst.cure else ""
    return f"The quantized model {fault}.{cure}"


def coarse_inputs(pairing: Pairing) -> Iterator[str]:
    """Of the inputs that are taken in 8 bits, those with a channel that their one scale leaves few steps."""
    network, sample = pairing.network, pairing.sample
    for layer in (each for each in network.layers if each.edge == "input"):
        x, reader = layer.nodes[0].output, f"--input-type {shlex.quote(f'{layer.name}=float32')}"
        step = pairing.targets[network.group(x)][DType.INT8].scale
        by_axis = [np.moveaxis(sample[x], axis + 1, 0).reshape(n, -1) for axis, n in enumerate(x.shape) if n > 1]
        extents = [np.ptp(rows, axis=1) for rows in by_axis if len(rows) <= _MOST_AXES]
        narrowest = min((each[each > 0].min() for each in extents if each.any()), default=np.inf)
        if narrowest < _FEW_STEPS * step:
            yield (
                f"The input {layer.name!r} has one 8-bit scale for values in different units, which leaves the "
                f"smallest {narrowest / step + 1:.0f} step(s). Use {reader}, or normalise it in the firmware."
            )


def growing_states(pairing: Pairing, quantized: Graph) -> Iterator[str]:
    graph = pairing.network.graph
    remembering = after_feedback(graph)
    for state, stored in zip(graph.states, quantized.states, strict=True):
        values = np.abs(pairing.sample[state.current])
        may_clip = stored.current.type.quant and state.current in remembering and len(values) >= _FEW_CASES
        if may_clip and values[-len(values) // 4 :].max() > _GROWTH * values[: len(values) // 2].max():
            yield (
                f"The state {state.current.name!r} was still growing when the data ended, so a longer run may clip "
                "it. Give a sequence in which it reaches its full range."
            )


def doubts(verdict: Verdict, cases: int, floated: Sequence[Layer]) -> Iterator[str]:
    """What is amiss although the goal may be met. `floated` are the layers that it took float for."""
    before, after = verdict.float_accuracy or 0, verdict.accuracy or 0
    if before - after > max(_ACCURACY_LOST, 1.5 / cases):
        more = min(decibels(verdict.noise), 100) + 6
        yield f"Accuracy fell from {before:.1%} to {after:.1%}. Ask for more with --min-snr {more:.0f}."
    if floated:
        yield (
            f"To reach the goal, {some(tuple(layer.name for layer in floated))} stayed in float, which is slow and "
            "large. Lower --min-snr if less will do."
        )
    if cases < _FEW_CASES:
        yield f"{cases} case(s) say little about other inputs, which may be clipped. Give a hundred or so."
