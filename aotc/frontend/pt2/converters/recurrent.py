"""Recurrent layers that a quantizer has left whole, and so in float."""

from collections.abc import Sequence

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.movement import joined
from aotc.frontend.composing.recurrent import ACTIVATIONS, Cell, Step
from aotc.frontend.pt2.converters.movement import select, stack, transpose, unsqueeze
from aotc.frontend.pt2.layer import TRAINING, Layer, converts
from aotc.ir import Array, Tensor

# A step, its activations, and where PyTorch has each of the gates that the step takes.
_KINDS: dict[str, tuple[Step, tuple[str, ...], list[int]]] = {
    "rnn_tanh": (Cell.rnn, ("tanh",), [0]),
    "rnn_relu": (Cell.rnn, ("relu",), [0]),
    "gru": (Cell.gru, ("sigmoid", "tanh"), [1, 0, 2]),
    "lstm": (Cell.lstm, ("sigmoid", "tanh", "tanh"), [0, 3, 1, 2]),
}


def _run(
    layer: Layer, x: Tensor, parameters: Sequence[Tensor | None], states: list[Tensor], order: int = 1
) -> tuple[Tensor, list[Tensor]]:
    kind = layer.operator.removesuffix(".input").removesuffix("_cell")
    step, activations, gates = _KINDS[kind]

    def reordered(data: Array) -> Array:
        return np.ascontiguousarray(data.reshape(len(gates), -1)[gates].reshape(data.shape).T)

    weights = [Tensor.constant(each.name, reordered(layer.constant(each))) for each in parameters[:2] if each]
    zeros = np.zeros(weights[1].shape[1], np.float32)
    biases = [reordered(layer.constant(each)) if each else zeros for each in [*parameters, None, None][2:4]]
    functions = [ACTIVATIONS[name] for name in activations]
    cell = Cell(layer, weights[0], weights[1], biases[0], biases[1], functions, resets_product=kind == "gru")
    return cell.run(step, x, states, order)


@converts(*(f"{kind}_cell" for kind in _KINDS))
def cell(
    layer: Layer,
    x: Tensor,
    *,
    hx: Tensor | Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> list[Tensor]:
    return _run(layer, unsqueeze(layer, x, 0), [w_ih, w_hh, b_ih, b_hh], [hx] if isinstance(hx, Tensor) else [*hx])[1]


@converts(*(f"{kind}.input" for kind in _KINDS))
def recurrent(
    layer: Layer,
    x: Tensor,
    *,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    orders, count = (1, -1)[: 1 + bidirectional], 2 + 2 * has_biases
    if train and dropout:
        raise InputError(TRAINING)
    if len(params) != num_layers * len(orders) * count:
        raise InputError("Projections are not supported. Leave proj_size out, and add a Linear after it.")
    x, lasts = transpose(layer, x, 0, 1) if batch_first else x, list[list[Tensor]]()
    for _ in range(num_layers):
        sequences = []
        for index, order in enumerate(orders, len(lasts)):
            initial = [select(layer, each, 0, index) for each in ([hx] if isinstance(hx, Tensor) else hx)]
            sequence, last = _run(layer, x, params[index * count :][:count], initial, order)
            sequences.append(sequence)
            lasts.append(last)
        x = joined(layer, sequences, 2)
    return [transpose(layer, x, 0, 1) if batch_first else x, *(stack(layer, each) for each in zip(*lasts, strict=True))]
