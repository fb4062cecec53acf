"""Recurrent layers. ONNX has no quantized form of them, so they are unrolled in float, which is what the file means."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aotc.errors import InputError
from aotc.frontend.limits import MAX_NODES, check_count
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Array, Op, Tensor
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Concat, Slice
from aotc.ops.plain import Function, Operation, Unary
from aotc.ops.tail import Relu

_ACTIVATIONS: dict[str, Op] = {
    "sigmoid": Unary(function=Function.LOGISTIC),
    "tanh": Unary(function=Function.TANH),
    "relu": Relu(),
}
_MOST_NODES_IN_A_STEP = 20


@dataclass(frozen=True)
class _Cell:
    """One direction. A step goes from the input's share of the gates and the states, to the new states."""

    layer: Layer
    weights: Tensor  # for the hidden state, as `[units, gates * units]`
    bias: Array  # likewise
    activations: list[Op]

    def rnn(self, share: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.layer.add(self.activations[0], self._plus(share, self._product(hidden, self.weights)))]

    def lstm(self, share: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        gate, update, squash = self.activations
        sums = self._plus(share, self._product(hidden, self.weights))
        gates = self.layer.add(gate, self._gates(sums, 0, 3))
        take, show, keep = (self._gates(gates, index) for index in range(3))
        news = self.layer.add(update, self._gates(sums, 3))
        cell = self._plus(self._times(keep, cell), self._times(take, news))
        return [self._times(show, self.layer.add(squash, cell)), cell]

    def gru(self, share: Tensor, hidden: Tensor) -> list[Tensor]:
        (gate, update), units = self.activations, hidden.shape[1]
        recurrent = self._product(hidden, self._gates(self.weights, 0, 2))
        gates = self.layer.add(gate, self._plus(self._gates(share, 0, 2), recurrent))
        keep, reset, weights = self._gates(gates, 0), self._gates(gates, 1), self._gates(self.weights, 2)
        if self.layer.attribute("linear_before_reset", 0):
            bias = Tensor.constant("bias", self.bias[2 * units :])
            remembered = self._times(reset, self._plus(self._product(hidden, weights), bias))
        else:
            remembered = self._product(self._times(reset, hidden), weights)
        news = self.layer.add(update, self._plus(self._gates(share, 2), remembered))
        return [self._plus(news, self._times(keep, self.layer.arithmetic(Operation.SUB, hidden, news)))]

    def _gates(self, x: Tensor, first: int, count: int = 1) -> Tensor:
        units = self.weights.shape[0]
        return self.layer.add(Slice(starts=(0, first * units), shape=(x.shape[0], count * units)), x)

    def _product(self, a: Tensor, b: Tensor) -> Tensor:
        return self.layer.add(MatMul(), a, b)

    def _plus(self, a: Tensor, b: Tensor) -> Tensor:
        return self.layer.arithmetic(Operation.ADD, a, b)

    def _times(self, a: Tensor, b: Tensor) -> Tensor:
        return self.layer.arithmetic(Operation.MUL, a, b)


_KINDS: dict[str, tuple[Callable[..., list[Tensor]], tuple[str, ...]]] = {
    "RNN": (_Cell.rnn, ("tanh",)),
    "GRU": (_Cell.gru, ("sigmoid", "tanh")),
    "LSTM": (_Cell.lstm, ("sigmoid", "tanh", "tanh")),
}


@converts(*_KINDS, ignoring=["hidden_size"])
def recurrent(layer: Layer) -> list[Tensor]:
    steps, _, _ = layer.floats().shape
    if layer.has(7) or (layer.has(4) and (layer.constant(4) != steps).any()):
        raise InputError("Peepholes and packed sequences are not supported. Export it with sequences of one length.")
    orders = layer.choice("direction", {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    check_count("operations", steps * len(orders) * _MOST_NODES_IN_A_STEP, MAX_NODES)
    directions = [_run(layer, index, order) for index, order in enumerate(orders)]
    return [_joined(layer, list(parts), -3) for parts in zip(*directions, strict=True)]


def _run(layer: Layer, direction: int, order: int) -> list[Tensor]:
    """The hidden state at each step and the last states, each with an axis for the direction."""
    x, (step, defaults) = layer.floats(), _KINDS[layer.code]
    from_input, from_hidden = (np.ascontiguousarray(layer.constant(index)[direction].T) for index in (1, 2))
    (steps, batch, _), (units, width) = x.shape, from_hidden.shape
    bias, own_bias = (
        layer.constant(3)[direction].reshape(2, width) if layer.has(3) else np.zeros((2, width), np.float32)
    )
    names = layer.attribute("activations", defaults * 2)[direction * len(defaults) :][: len(defaults)]
    if not {str(name).lower() for name in names} <= _ACTIVATIONS.keys():
        raise InputError(f"Its activations are not supported. Use {', '.join(_ACTIVATIONS)}.")
    cell = _Cell(
        layer,
        Tensor.constant(layer.operand_name(2), from_hidden),
        own_bias,
        [_ACTIVATIONS[name.lower()] for name in names],
    )
    is_reset = (np.arange(width) >= 2 * units) & bool(layer.attribute("linear_before_reset", 0))
    shares = layer.add(
        MatMul(), layer.reshape(x, (steps * batch, x.shape[2])), Tensor.constant(layer.operand_name(1), from_input)
    )
    shares = layer.arithmetic(Operation.ADD, shares, Tensor.constant("bias", bias + own_bias * ~is_reset))
    states = [_initial(layer, index, direction, (batch, units)) for index in (5, 6)[: 1 + (layer.code == "LSTM")]]
    sequence = []
    for time in range(steps)[::order]:
        states = step(cell, layer.add(Slice(starts=(time * batch, 0), shape=(batch, width)), shares), *states)
        sequence.append(states[0])
    whole = layer.reshape(_joined(layer, sequence[::order], 0), (steps, 1, batch, units))
    return [whole, *(layer.reshape(state, (1, batch, units)) for state in states)]


def _initial(layer: Layer, index: int, direction: int, shape: tuple[int, int]) -> Tensor:
    if not layer.has(index):
        return Tensor.constant("zeros", np.zeros((1, shape[1]), np.float32))
    return layer.reshape(layer.add(Slice(starts=(direction, 0, 0), shape=(1, *shape)), layer.tensor(index)), shape)


def _joined(layer: Layer, parts: list[Tensor], axis: int) -> Tensor:
    return layer.add(Concat(axis=axis), *parts) if parts[1:] else parts[0]
