"""Recurrent layers. ONNX has no quantized form of them, so they are loops in float."""

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.movement import joined, transposed
from aotc.frontend.composing.recurrent import ACTIVATIONS, Cell, Step, in_order
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.movement import Slice

# A step, its usual activations, and where ONNX has each of the gates that the step takes.
_KINDS: dict[str, tuple[Step, tuple[str, ...], list[int]]] = {
    "RNN": (Cell.rnn, ("tanh",), [0]),
    "GRU": (Cell.gru, ("sigmoid", "tanh"), [0, 1, 2]),
    "LSTM": (Cell.lstm, ("sigmoid", "tanh", "tanh"), [0, 2, 3, 1]),
}


@converts(*_KINDS, ignoring=["hidden_size"])
def recurrent(layer: Layer) -> list[Tensor]:
    x = transposed(layer, layer.floats(), (1, 0, 2))
    if layer.has(7) or (layer.has(4) and (layer.constant(4) != x.shape[1]).any()):
        raise InputError("Peepholes and packed sequences are not supported. Export it with sequences of one length.")
    reverses = layer.choice("direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    sequences, *lasts = zip(*(_run(layer, x, index, reverse) for index, reverse in enumerate(reverses)), strict=True)
    # Exporters put the directions side by side again, and then these moves cancel.
    by_direction = layer.reshape(joined(layer, sequences, 2), (*x.shape[:2], len(reverses), -1))
    return [transposed(layer, by_direction, (1, 2, 0, 3)), *(joined(layer, parts, 0) for parts in lasts)]


def _run(layer: Layer, x: Tensor, direction: int, reverse: bool) -> list[Tensor]:
    """The hidden state at each step, then the last states with an axis for the direction."""
    step, defaults, gates = _KINDS[layer.code]
    from_input, from_hidden = (in_order(layer.constant(index)[direction], gates) for index in (1, 2))
    batch, (width, units) = x.shape[0], from_hidden.shape
    biases = layer.constant(3)[direction].reshape(2, width) if layer.has(3) else np.zeros((2, width), np.float32)
    names = layer.attribute("activations", defaults * 2)[direction * len(defaults) :][: len(defaults)]
    if not {str(name).lower() for name in names} <= ACTIVATIONS.keys():
        raise InputError(f"Its activations are not supported. Use {', '.join(ACTIVATIONS)}.")
    cell = Cell(
        layer,
        Tensor.constant(layer.operand_name(1), from_input),
        Tensor.constant(layer.operand_name(2), from_hidden),
        in_order(biases[0], gates),
        in_order(biases[1], gates),
        tuple(ACTIVATIONS[name.lower()] for name in names),
        resets_product=bool(layer.attribute("linear_before_reset", 0)),
    )
    states = [_initial(layer, index, direction, (batch, units)) for index in (5, 6)[: 1 + (layer.code == "LSTM")]]
    sequence, states = cell.run(step, x, states, reverse)
    return [sequence, *(layer.reshape(each, (1, batch, units)) for each in states)]


def _initial(layer: Layer, index: int, direction: int, shape: tuple[int, int]) -> Tensor:
    if not layer.has(index):
        layer.builder.allow_constant(shape[0] * shape[1], 4)
        return Tensor.constant("zeros", np.zeros(shape, np.float32))
    return layer.reshape(layer.add(Slice(starts=(direction, 0, 0), shape=(1, *shape)), layer.tensor(index)), shape)
