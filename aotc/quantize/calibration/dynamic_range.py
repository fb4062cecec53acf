"""Finds the stages in which small values matter as much as large ones, as in a spectrum before its logarithm.

Integers round all of a tensor's values by the same amount, which suits a sum and ruins such a stage. The outputs of the
calibration cases may well hide that, and those of a quieter input will not.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from aotc.ir import Array, DType, Tensor, Value
from aotc.ops.conversion import Dequantize
from aotc.ops.reference import apply
from aotc.quantize.calibration.batches import Values, computed
from aotc.quantize.calibration.floats import is_float
from aotc.quantize.calibration.layers import Layer, Precision
from aotc.quantize.calibration.pairing import Pairing

_SMALL = 1 / 64  # of the peak: two steps of 8 bits
_MAGNIFIED = 10  # times the noise that went in
_HARMFUL = 0.01  # noise, as a share of a result's variance
_PRECISE = 1e-4
_CASES = 32


def precise_layers(pairing: Pairing) -> dict[Layer, Precision]:
    """Those of all such stages, each with the cheapest precision that keeps the stage's result precise."""
    few, found = replace(pairing, sample=pairing.sample.of_about(_CASES)), dict[Layer, Precision]()
    for last in pairing.network.layers:
        if all(node.op.elementwise for node in last.nodes) and _magnifies(few, last):
            found |= {a: b for a, b in _precisions(few, last).items() if found.get(a) is not Precision.FLOAT32}
    return found


def _magnifies(pairing: Pairing, layer: Layer) -> bool:
    """Whether 8 bits harm it, and it makes much of how its least inputs are rounded."""

    def noises(rounded: Callable[[Tensor], Array]) -> tuple[float, float]:
        values = pairing.sample.values | {x: rounded(x) for x in layer.reads}
        for node in layer.nodes:
            values |= computed(node, values)
        return max(_noise(pairing, values, x) for x in layer.reads), _noise(pairing, values, _result(layer))

    def in_8_bits(x: Tensor) -> Array:
        target, data = pairing.targets[pairing.network.group(x)][DType.INT8], pairing.sample[x]
        return apply(Dequantize(), *apply(target.quantize, Value(x.type.with_shape(data.shape), data)))[0].data

    def without_small_values(x: Tensor) -> Array:
        magnitudes = np.abs(pairing.sample[x])
        return np.where(magnitudes < _SMALL * magnitudes.max(), np.float32(0), pairing.sample[x])

    is_measurable = is_float(_result(layer)) and np.isfinite(pairing.sample[_result(layer)]).all()  # a mask is not
    if not is_measurable or noises(in_8_bits)[1] <= _HARMFUL:
        return False
    before, after = noises(without_small_values)
    return after > max(_HARMFUL, _MAGNIFIED * before)


def _precisions(pairing: Pairing, magnifier: Layer) -> dict[Layer, Precision]:
    """Goes back from the magnifier, as far as it magnifies the layers' errors."""
    network, result = pairing.network, _result(magnifier)
    floats = dict.fromkeys(network.layers, Precision.FLOAT32)

    def alone(layer: Layer, precision: Precision) -> Values:
        return pairing.paired(floats | {layer: layer.nearest(precision)}).values

    found, waiting = dict[Layer, Precision](), {magnifier}
    for layer in reversed(network.layers):
        if layer not in waiting:
            continue
        if not layer.fixed:
            values = alone(layer, Precision.INT8)
            least = 0 if layer is magnifier else _MAGNIFIED * _noise(pairing, values, _result(layer))
            if _noise(pairing, values, result) <= max(least, _PRECISE):
                continue
            is_enough = _noise(pairing, alone(layer, Precision.INT16), result) <= _PRECISE
            found[layer] = Precision.INT16 if is_enough else Precision.FLOAT32
        waiting.update(writer for x in layer.reads for writer in network.group(x).writers)
    return found


def _result(layer: Layer) -> Tensor:
    return layer.nodes[-1].outputs[0]


def _noise(pairing: Pairing, values: Values, x: Tensor) -> float:
    wanted = pairing.sample[x].astype(np.float64)
    return float(np.nan_to_num(np.square(values[x] - wanted).mean() / (wanted.var() or 1), nan=np.inf))
