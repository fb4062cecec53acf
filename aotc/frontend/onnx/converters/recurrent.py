"""Recurrent layers. ONNX has no quantized form of them, so they are unrolled in float, which is what the file means."""

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.movement import joined
from aotc.frontend.composing.recurrent import ACTIVATIONS, Cell, Step
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.movement import Slice

_KINDS: dict[str, tuple[Step, tuple[str, ...]]] = {
    "RNN": (Cell.rnn, ("tanh",)),
    "GRU": (Cell.gru, ("sigmoid", "tanh")),
    "LSTM": (Cell.lstm, ("sigmoid", "tanh", "tanh")),
}


@converts(*_KINDS, ignoring=["hidden_size"])
def recurrent(layer: Layer) -> list[Tensor]:
    steps, _, _ = layer.floats().shape
    if layer.has(7) or (layer.has(4) and (layer.constant(4) != steps).any()):
        raise InputError("Peepholes and packed sequences are not supported. Export it with sequences of one length.")
    orders = layer.choice("direction", {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    directions = [_run(layer, index, order) for index, order in enumerate(orders)]
    return [joined(layer, list(parts), -3) for parts in zip(*directions, strict=True)]


def _run(layer: Layer, direction: int, order: int) -> list[Tensor]:
    """The hidden state at each step and the last states, each with an axis for the direction."""
    x, (step, defaults) = layer.floats(), _KINDS[layer.code]
    from_input, from_hidden = (np.ascontiguousarray(layer.constant(index)[direction].T) for index in (1, 2))
    (steps, batch, _), (units, width) = x.shape, from_hidden.shape
    bias, own_bias = (
        layer.constant(3)[direction].reshape(2, width) if layer.has(3) else np.zeros((2, width), np.float32)
    )
    names = layer.attribute("activations", defaults * 2)[direction * len(defaults) :][: len(defaults)]
    if not {str(name).lower() for name in names} <= ACTIVATIONS.keys():
        raise InputError(f"Its activations are not supported. Use {', '.join(ACTIVATIONS)}.")
    cell = Cell(
        layer,
        Tensor.constant(layer.operand_name(1), from_input),
        Tensor.constant(layer.operand_name(2), from_hidden),
        bias,
        own_bias,
        [ACTIVATIONS[name.lower()] for name in names],
        resets_product=bool(layer.attribute("linear_before_reset", 0)),
    )
    states = [_initial(layer, index, direction, (batch, units)) for index in (5, 6)[: 1 + (layer.code == "LSTM")]]
    sequence, states = cell.run(step, x, states, order)
    return [
        layer.reshape(sequence, (steps, 1, batch, units)),
        *(layer.reshape(each, (1, batch, units)) for each in states),
    ]


def _initial(layer: Layer, index: int, direction: int, shape: tuple[int, int]) -> Tensor:
    if not layer.has(index):
        return Tensor.constant("zeros", np.zeros((1, shape[1]), np.float32))
    return layer.reshape(layer.add(Slice(starts=(direction, 0, 0), shape=(1, *shape)), layer.tensor(index)), shape)
