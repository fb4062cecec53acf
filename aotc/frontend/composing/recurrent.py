"""Recurrent layers as loops, in float.

Gates are in the order of the cell operators: input, forget, cell and output for an LSTM, and update, reset and new for
a GRU.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aotc.frontend.composing.composer import Composer
from aotc.frontend.composing.movement import joined, sliced
from aotc.ir import Array, Op, Tensor
from aotc.ops.cells import GruCell, LstmCell
from aotc.ops.linear import Dense
from aotc.ops.loop import Loop, Operands, body_of, step_inputs
from aotc.ops.plain import Function, Operation, Unary
from aotc.ops.tail import BiasAdd, Relu

SIGMOID, TANH = Unary(function=Function.LOGISTIC), Unary(function=Function.TANH)
ACTIVATIONS: dict[str, Op] = {"sigmoid": SIGMOID, "tanh": TANH, "relu": Relu()}


@dataclass(frozen=True)
class Cell:
    """One direction. A step goes from a step of the input and the states, to the new states, the hidden one first."""

    layer: Composer
    input_weights: Tensor  # as `[gates * units, features]`
    weights: Tensor  # for the hidden state, likewise
    input_bias: Array
    bias: Array
    activations: tuple[Op, ...]
    resets_product: bool = False  # whether a GRU's reset gate comes after the weights
    projection: Tensor | None = None  # of an LSTM's hidden state

    def run(self, step: "Step", x: Tensor, states: Sequence[Tensor], reverse: bool) -> tuple[Tensor, list[Tensor]]:
        """Over `[batch, steps, features]`: the hidden state at each step, and the last states."""
        layer, (batch, steps, features) = self.layer, x.shape
        if steps == 1:
            lasts = step(self, layer.reshape(x, (batch, features)), *states)
            return layer.reshape(lasts[0], (batch, 1, -1)), lasts
        body = layer.builder.for_body()
        inputs = step_inputs(body, Operands((x,), tuple(states), ()))
        nexts = step(replace(self, layer=Composer(body, layer.name)), *inputs.sliced, *inputs.carried)
        graph = body_of(body.inputs, body.nodes, [nexts[0], *nexts])
        loop = Loop(steps=steps, carried=len(states), reverse=reverse, body=graph)
        sequence, *lasts = layer.builder.emit(loop, x, *states, layer=layer.name)
        return sequence, lasts

    def rnn(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        return [self.layer.add(self.activations[0], self._plus(*self._shares(x, hidden)))]

    def lstm(self, x: Tensor, hidden: Tensor, cell: Tensor) -> list[Tensor]:
        layer, shares, (gate, update, squash) = self.layer, self._shares(x, hidden), self.activations
        if self.activations == (SIGMOID, TANH, TANH):
            hidden, cell = layer.builder.emit(LstmCell(), *shares, cell, layer=layer.name)
        else:
            take, keep, news, show = map(layer.add, (gate, gate, update, gate), self._split(self._plus(*shares), 4))
            cell = self._plus(self._times(keep, cell), self._times(take, news))
            hidden = self._times(show, layer.add(squash, cell))
        return [self._product(hidden, self.projection) if self.projection else hidden, cell]

    def gru(self, x: Tensor, hidden: Tensor) -> list[Tensor]:
        layer, (gate, update) = self.layer, self.activations
        if self.resets_product:
            shares = (
                self._product(x, self.input_weights, self.input_bias),
                self._product(hidden, self.weights, self.bias),
            )
        else:
            shares = self._shares_after_reset(x, hidden)
        if self.activations == (SIGMOID, TANH):
            return [layer.add(GruCell(resets=self.resets_product), *shares, hidden)]
        own, remembered = (self._split(each, 2 + self.resets_product) for each in shares)
        keep, *reset = (layer.add(gate, self._plus(a, b)) for a, b in zip(own[:-1], remembered[:-1], strict=True))
        news = layer.add(
            update, self._plus(own[-1], self._times(reset[0], remembered[-1]) if reset else remembered[-1])
        )
        return [self._plus(news, self._times(keep, layer.arithmetic(Operation.SUB, hidden, news)))]

    def _shares(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return self._product(x, self.input_weights, self.input_bias + self.bias), self._product(hidden, self.weights)

    def _shares_after_reset(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Of a GRU's update and new gates."""

        def share(operand: Tensor, weights: Tensor, gates: list[int], bias: Array | None = None) -> Tensor:
            chosen = Tensor.constant(weights.name, in_order(weights.value.data, gates, 3))
            return self._product(operand, chosen, None if bias is None else in_order(bias, gates, 3))

        bias = self.input_bias + self.bias
        reset = self._plus(share(x, self.input_weights, [1], bias), share(hidden, self.weights, [1]))
        kept = self._times(self.layer.add(self.activations[0], reset), hidden)
        remembered = joined(self.layer, [share(hidden, self.weights, [0]), share(kept, self.weights, [2])], 1)
        return share(x, self.input_weights, [0, 2], bias), remembered

    def _split(self, x: Tensor, count: int) -> list[Tensor]:
        units = x.shape[1] // count
        return [sliced(self.layer, x, {1: range(index * units, (index + 1) * units)}) for index in range(count)]

    def _product(self, x: Tensor, weights: Tensor, bias: Array | None = None) -> Tensor:
        sums = self.layer.add(Dense(), x, weights)
        return (
            sums if bias is None or not bias.any() else self.layer.add(BiasAdd(), sums, Tensor.constant("bias", bias))
        )

    def _plus(self, a: Tensor, b: Tensor) -> Tensor:
        return self.layer.arithmetic(Operation.ADD, a, b)

    def _times(self, a: Tensor, b: Tensor) -> Tensor:
        return self.layer.arithmetic(Operation.MUL, a, b)


def in_order(data: Array, gates: list[int], count: int | None = None) -> Array:
    """These gates of weights or a bias that has `count` of them along its first axis, or else as many."""
    return np.ascontiguousarray(data.reshape(count or len(gates), -1)[gates].reshape(-1, *data.shape[1:]))


Step = Callable[..., list[Tensor]]
