"""Recurrent layers that a quantizer has left whole, and so in float."""

from collections.abc import Sequence

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.movement import joined
from aotc.frontend.composing.recurrent import ACTIVATIONS, Cell, Step, in_order
from aotc.frontend.pt2.converters.movement import select, stack, transpose, unsqueeze
from aotc.frontend.pt2.layer import TRAINING, Layer, converts
from aotc.ir import Tensor

# A step, its activations, and where PyTorch has each of the gates that the step takes.
_KINDS: dict[str, tuple[Step, tuple[str, ...], list[int]]] = {
    "rnn_tanh": (Cell.rnn, ("tanh",), [0]),
    "rnn_relu": (Cell.rnn, ("relu",), [0]),
    "gru": (Cell.gru, ("sigmoid", "tanh"), [1, 0, 2]),
    "lstm": (Cell.lstm, ("sigmoid", "tanh", "tanh"), [0, 1, 2, 3]),
}


def _run(
    layer: Layer,
    x: Tensor,
    parameters: Sequence[Tensor | None],
    states: list[Tensor],
    reverse: bool = False,
    projection: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    kind = layer.operator.removesuffix(".input").removesuffix("_cell")
    step, activations, gates = _KINDS[kind]
    weights = [Tensor.constant(each.name, in_order(layer.constant(each), gates)) for each in parameters[:2] if each]
    zeros = np.zeros(weights[1].shape[0], np.float32)
    biases = [in_order(layer.constant(each), gates) if each else zeros for each in [*parameters, None, None][2:4]]
    functions = tuple(ACTIVATIONS[name] for name in activations)
    projection = projection and Tensor.constant(projection.name, layer.constant(projection))
    cell = Cell(layer, weights[0], weights[1], biases[0], biases[1], functions, kind == "gru", projection)
    return cell.run(step, x, states, reverse)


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
    return _run(layer, unsqueeze(layer, x, 1), [w_ih, w_hh, b_ih, b_hh], [hx] if isinstance(hx, Tensor) else [*hx])[1]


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
    reverses, count = (False, True)[: 1 + bidirectional], 2 + 2 * has_biases
    if train and dropout:
        raise InputError(TRAINING)
    projects = len(params) > num_layers * len(reverses) * count
    x, lasts = x if batch_first else transpose(layer, x, 0, 1), list[list[Tensor]]()
    for _ in range(num_layers):
        sequences = []
        for index, reverse in enumerate(reverses, len(lasts)):
            initial = [select(layer, each, 0, index) for each in ([hx] if isinstance(hx, Tensor) else hx)]
            own = params[index * (count + projects) :]
            sequence, last = _run(layer, x, own[:count], initial, reverse, own[count] if projects else None)
            sequences.append(sequence)
            lasts.append(last)
        x = joined(layer, sequences, 2)
    return [x if batch_first else transpose(layer, x, 0, 1), *(stack(layer, each) for each in zip(*lasts, strict=True))]
