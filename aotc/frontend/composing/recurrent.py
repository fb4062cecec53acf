"""Recurrent layers, unrolled in float.

Gates are in ONNX's order: input, output, forget and cell for an LSTM, and update, reset and new for a GRU.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from aotc.frontend.composing.composer import Composer
from aotc.frontend.composing.movement import joined
from aotc.frontend.limits import MAX_NODES, check_count
from aotc.ir import Array, Op, Tensor
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Slice
from aotc.ops.plain import Function, Operation, Unary
from aotc.ops.tail import Relu

ACTIVATIONS: dict[str, Op] = {
    "sigmoid": Unary(function=Function.LOGISTIC),
    "tanh": Unary(function=Function.TANH),
    "relu": Relu(),
}
_MOST_NODES_IN_A_STEP = 20


@dataclass(frozen=True)
class Cell:
    """One direction. A step goes from the input's share of the gates and the states, to the new states."""

    layer: Composer
    input_weights: Tensor  # as `[features, gates * units]`
    weights: Tensor  # for the hidden state, as `[units, gates * units]`
    input_bias: Array
    bias: Array
    activations: Sequence[Op]
    resets_product: bool = False  # whether a GRU's reset gate comes after the weights

    def run(self, step: "Step", x: Tensor, states: list[Tensor], order: int) -> tuple[Tensor, list[Tensor]]:
        """Over `[steps, batch, features]`: the hidden state at each step, and the last states."""
        layer, (steps, batch, features), (units, width) = self.layer, x.shape, self.weights.shape
        check_count("operations", steps * _MOST_NODES_IN_A_STEP, MAX_NODES)
        is_reset = (np.arange(width) >= 2 * units) & self.resets_product
        shares = self._product(layer.reshape(x, (steps * batch, features)), self.input_weights)
        shares = self._plus(shares, Tensor.constant("bias", self.input_bias + self.bias * ~is_reset))
        sequence = []
        for time in range(steps)[::order]:
            states = step(self, layer.add(Slice(starts=(time * batch, 0), shape=(batch, width)), shares), *states)
            sequence.append(states[0])
        return layer.reshape(joined(layer, sequence[::order], 0), (steps, batch, units)), states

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
        if self.resets_product:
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


Step = Callable[..., list[Tensor]]
