"""Finds the stages in which small values matter as much as large ones, as in a spectrum before its logarithm.

Integers round all of a tensor's values by the same amount, which suits a sum and ruins such a stage. The outputs of the
calibration cases may well hide that, and those of a quieter input will not.
"""

from dataclasses import replace

import numpy as np

from aotc.ir import Array, Tensor
from aotc.quantize.calibration.batches import Values, computed
from aotc.quantize.calibration.floats import is_float
from aotc.quantize.calibration.layers import Layer, Precision
from aotc.quantize.calibration.pairing import Pairing

_WIDE = 256  # times the lower quartile of its magnitudes, at which a tensor peaks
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
    """Whether it makes much of the least values of a tensor that 8 bits cannot span."""
    sample, result = pairing.sample, _result(layer)
    if not (is_float(result) and any(_is_wide(sample[x]) for x in layer.reads)):
        return False
    values = sample.values | {x: _in_8_bits(pairing, x) for x in layer.reads}
    for node in layer.nodes:
        values |= computed(node, values)
    before = max(_noise(pairing, values, x) for x in layer.reads)
    return _noise(pairing, values, result) > max(_HARMFUL, _MAGNIFIED * before)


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


def _is_wide(values: Array) -> bool:
    magnitudes = np.abs(values[values != 0])
    return bool(magnitudes.size and magnitudes.max() > _WIDE * np.quantile(magnitudes, 0.25))


def _in_8_bits(pairing: Pairing, x: Tensor) -> Array:
    """With no clipping, which would count as noise that went in."""
    step = np.abs(pairing.sample[x]).max() / 127 or 1
    return np.asarray(np.rint(pairing.sample[x] / step) * step)


def _noise(pairing: Pairing, values: Values, x: Tensor) -> float:
    wanted = pairing.sample[x].astype(np.float64)
    return float(np.nan_to_num(np.square(values[x] - wanted).mean() / (wanted.var() or 1), nan=np.inf))
