"""One step of a recurrent layer, from the input's and the hidden state's shares of its gates."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from aotc.ir import Array, DType, Op, Quant, RowSpans, TensorType, Value, requires
from aotc.ops.activations import Logistic, Tanh
from aotc.ops.fixed_point import Multiplier, Rounding, saturate
from aotc.ops.float_error import LEAST_NORMAL, LIBM_ERROR, ROUNDOFF, sum_error
from aotc.ops.reference import apply
from aotc.ops.rescaling import numbers

GATE_SCALE = 2.0**-12  # of a gate before its activation
ACTIVATION_SCALE = 2.0**-15  # and after it
MOST_HEADROOM = 4  # bits by which the shares of a gate may reach further than their sum


def are_floats(*types: TensorType) -> bool:
    return all(each.dtype is DType.FLOAT32 for each in types)


def _is_fixed_point(x: TensorType, powers: range) -> bool:
    return x.dtype is DType.INT16 and x.is_per_tensor and x.zero_point == 0 and math.log2(x.scale) in powers


def _activate(op: Op, type: TensorType, data: Array) -> Array:
    return apply(op, Value(type.with_shape(data.shape), data))[0].centered


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


@dataclass(frozen=True, kw_only=True)
class Cell(Op):
    means_real_numbers = True
    share_powers: ClassVar[range] = range(-12, -11 + MOST_HEADROOM)  # of two, that a scale can be
    state_powers: ClassVar[range]

    @requires("The shares are alike: float32 as the state is, or int16 with a power of two from 2**-12 to 2**-8.")
    def _shares_are_alike(self, gates: TensorType, recurrent: TensorType, state: TensorType) -> bool:
        is_fixed_point = _is_fixed_point(gates, self.share_powers)
        return gates == recurrent and (are_floats(gates) if are_floats(state) else is_fixed_point)

    @staticmethod
    def headroom(gates: TensorType) -> int:
        """The bits by which a sum of shares is shifted left, saturating, to have `GATE_SCALE`."""
        return round(math.log2(gates.scale / GATE_SCALE))

    def _gate(self, activation: Op, gates: TensorType, sums: Array) -> Array:
        argument = saturate(sums << self.headroom(gates), DType.INT16)
        return _activate(activation, replace(gates, quant=Quant.per_tensor(GATE_SCALE)), argument)

    def rows_needed(self, gates: TensorType, recurrent: TensorType, state: TensorType) -> tuple[RowSpans, ...]:
        return (RowSpans.same(state.shape[0]),) * 3

    def is_exact(self, gates: TensorType, recurrent: TensorType, state: TensorType) -> bool:
        return not are_floats(state)


@dataclass(frozen=True, kw_only=True)
class LstmCell(Cell):
    """One step of an LSTM, in float or as TFLite Micro's integers. It gives the new hidden and cell states.

    `gates` and `recurrent` are the input's and the hidden state's shares of the input, forget, cell and output gates,
    in that order along the last axis. The new cell state's stored values are limited to `-clip` to `clip`.
    """

    name = "lstm_cell"
    state_powers = range(-20, -2)
    scale: float = 0.0
    zero_point: int = 0
    dtype: DType = DType.INT8
    clip: int | float | None = None

    @requires("The cell state is a matrix: float32, or int16 with a scale that is a power of two from 2**-20 to 2**-3.")
    def _cell_is_fixed_point(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> bool:
        return cell.rank == 2 and (are_floats(cell) or _is_fixed_point(cell, self.state_powers))

    @requires("Both shares of the gates are four times as wide.")
    def _gates_fit(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> bool:
        return gates.shape == (cell.shape[0], 4 * cell.shape[1])

    @requires("Floats take no scale. Otherwise the hidden state is int8 or int16, with a scale over 2**-30.")
    def _result_is_defined(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> bool:
        if are_floats(cell):
            return self.scale == self.zero_point == 0
        return self.dtype in (DType.INT8, DType.INT16) and self.scale > 2**-30

    @requires("`clip` is not negative, and is a value of the cell state's type.")
    def _clip_fits(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> bool:
        clip = self.clip or 0
        return 0 <= clip < 2.0**127 if are_floats(cell) else not isinstance(clip, float) and 0 <= clip < 1 << 15

    def multipliers(self, cell: TensorType) -> tuple[Multiplier, Multiplier, Multiplier]:
        """For the products that keep the old cell state, that add to it, and that give the hidden state."""
        kept, added, shown = ACTIVATION_SCALE, ACTIVATION_SCALE**2 / cell.scale, ACTIVATION_SCALE**2 / self.scale
        return Multiplier.of(kept), Multiplier.of(added), Multiplier.of(shown)

    def infer(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> tuple[TensorType, TensorType]:
        if are_floats(cell):
            return cell, cell
        return TensorType(cell.shape, self.dtype, Quant.per_tensor(self.scale, self.zero_point)), cell

    def evaluate(self, gates: Value, recurrent: Value, cell: Value) -> tuple[Array, Array]:
        if are_floats(cell.type):
            return self.of_floats(numbers(gates) + recurrent.data, cell.data)

        def product(multiplier: Multiplier, a: Array, b: Array) -> Array:
            return saturate(multiplier.apply(a * b, Rounding.DOUBLE), DType.INT16)

        take, keep, news, show = np.split(gates.centered + recurrent.centered, 4, axis=-1)
        take, keep, show = (self._gate(Logistic(), gates.type, each) for each in (take, keep, show))
        news = self._gate(Tanh(), gates.type, news)
        kept, added, shown = self.multipliers(cell.type)
        state = saturate(product(kept, keep, cell.centered) + product(added, take, news), DType.INT16)
        state = state if self.clip is None else np.clip(state, -self.clip, self.clip)
        hidden = shown.apply(show * _activate(Tanh(), cell.type, state), Rounding.DOUBLE)
        return saturate(hidden + self.zero_point, self.dtype), state

    def rounding_error(self, gates: Value, recurrent: Value, cell: Value) -> tuple[Array, Array]:
        return self.errors(sum_error(np.abs(numbers(gates) + recurrent.data), 1), cell.data, np.zeros(()))

    def errors(self, of_sums: Array, cell: Array, of_cell: Array) -> tuple[Array, Array]:
        """Of both results, from those of the operands. No gate or slope of a gate is more than 1."""
        take, keep, news, show = np.split(of_sums + 2 * LIBM_ERROR, 4, axis=-1)
        of_state = of_cell + (np.abs(cell) + of_cell) * (keep + 2 * ROUNDOFF) + take + news + LEAST_NORMAL
        return show + of_state + LIBM_ERROR, of_state

    def of_floats(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        take, keep, _, show = np.split(_logistic(sums), 4, axis=-1)
        state = keep * cell + take * np.tanh(np.split(sums, 4, axis=-1)[2])
        state = state if self.clip is None else np.clip(state, -self.clip, self.clip)
        return show * np.tanh(state), state


@dataclass(frozen=True, kw_only=True)
class GruCell(Cell):
    """One step of a GRU, in float or in 16 bits. It gives the new state, `new + update * (state - new)`.

    `gates` and `recurrent` are the input's and the state's shares of the update, reset and new gates, in that order
    along the last axis. The reset gate multiplies the state's share of the new gate. A GRU that resets its state before
    the product with the weights has `resets=false`, and only the other two gates here.
    """

    name = "gru_cell"
    state_powers = range(-15, -7)
    resets: bool = True

    @requires("The state is a matrix: float32, or int16 with a scale that is a power of two from 2**-15 to 2**-8.")
    def _state_is_fixed_point(self, gates: TensorType, recurrent: TensorType, state: TensorType) -> bool:
        return state.rank == 2 and (are_floats(state) or _is_fixed_point(state, self.state_powers))

    @requires("Both shares are as wide as the state for each gate.")
    def _gates_fit(self, gates: TensorType, recurrent: TensorType, state: TensorType) -> bool:
        return gates.shape == (state.shape[0], self.gate_count * state.shape[1])

    @property
    def gate_count(self) -> int:
        return 3 if self.resets else 2

    @staticmethod
    def state_shift(state: TensorType) -> int:
        """The bits by which the new gate is shifted right, with ties up, to have the state's scale."""
        return round(math.log2(state.scale / ACTIVATION_SCALE))

    def infer(self, gates: TensorType, recurrent: TensorType, state: TensorType) -> TensorType:
        return state

    def evaluate(self, gates: Value, recurrent: Value, state: Value) -> Array:
        own, remembered = (np.split(numbers(each), self.gate_count, axis=-1) for each in (gates, recurrent))
        if are_floats(state.type):
            reset = _logistic(own[1] + remembered[1]) if self.resets else 1
            news = np.tanh(own[-1] + reset * remembered[-1])
            return np.asarray(news + _logistic(own[0] + remembered[0]) * (state.data - news))

        def gated(index: int, x: Array) -> Array:
            return np.asarray((self._gate(Logistic(), gates.type, own[index] + remembered[index]) * x + 2**14) >> 15)

        news = self._gate(Tanh(), gates.type, own[-1] + (gated(1, remembered[-1]) if self.resets else remembered[-1]))
        news = (news + (1 << (shift := self.state_shift(state.type)) >> 1)) >> shift
        return np.asarray(news + gated(0, state.centered - news))

    def rounding_error(self, gates: Value, recurrent: Value, state: Value) -> Array:
        """No gate or slope of a gate is more than 1."""
        own, remembered = (np.split(np.abs(numbers(each)), self.gate_count, axis=-1) for each in (gates, recurrent))
        errors = [sum_error(a + b, 2) + 2 * LIBM_ERROR for a, b in zip(own, remembered, strict=True)]
        of_news = errors[-1] + (errors[1] * remembered[-1] if self.resets else 0)
        return np.asarray(2 * of_news + (np.abs(numbers(state)) + 1) * (errors[0] + 4 * ROUNDOFF))
