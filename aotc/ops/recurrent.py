"""Layers that work along time. Their state is an operand and a result like any other."""

import math
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Op, Quant, RowSpans, TensorType, Value, requires
from aotc.ops.activations import Logistic, Tanh
from aotc.ops.fixed_point import Multiplier, Rounding, saturate
from aotc.ops.linear import Dense
from aotc.ops.reference import apply
from aotc.ops.tail import Requantize

GATE_SCALE = 2.0**-12  # of a gate before its activation
ACTIVATION_SCALE = 2.0**-15  # and after it


def gate_stages(x: TensorType) -> tuple[Dense, Requantize]:
    """What takes an LSTM's input, or its hidden state, to its share of the gates."""
    is_wide = x.dtype is DType.INT16
    rounding = Rounding.REDUCED if is_wide else Rounding.DOUBLE
    dense = Dense(accumulator=DType.INT64 if is_wide else DType.INT32)
    return dense, Requantize(scale=GATE_SCALE, dtype=DType.INT16, rounding=rounding)


@dataclass(frozen=True, kw_only=True)
class LstmCell(Op):
    """One step of an LSTM, in TFLite Micro's arithmetic. It gives the new hidden state and the new cell state.

    `gates` and `recurrent` are the input's and the hidden state's shares of the input, forget, cell and output gates,
    in that order along the last axis. The new cell state's stored values are limited to `-clip` to `clip`.
    """

    name = "lstm_cell"
    means_real_numbers = True
    scale: float
    zero_point: int = 0
    dtype: DType = DType.INT8
    clip: int | None = None

    @requires("The cell state is an int16 matrix whose scale is a power of two, from 2**-20 to 2**-3.")
    def _cell_is_fixed_point(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> bool:
        is_matrix = cell.dtype is DType.INT16 and cell.rank == 2 and cell.is_per_tensor and cell.zero_point == 0
        return is_matrix and math.log2(cell.scale) in range(-20, -2)

    @requires("Both shares of the gates are int16 with a scale of 2**-12, and four times as wide as the cell state.")
    def _gates_fit(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> bool:
        expected = TensorType((cell.shape[0], 4 * cell.shape[1]), DType.INT16, Quant.per_tensor(GATE_SCALE))
        return gates == recurrent == expected

    @requires("The hidden state is int8 or int16, with a scale over 2**-30, and `clip` is from 0 to 32767.")
    def _result_is_defined(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> bool:
        return self.dtype in (DType.INT8, DType.INT16) and self.scale > 2**-30 and 0 <= (self.clip or 0) < 1 << 15

    def multipliers(self, cell: TensorType) -> tuple[Multiplier, Multiplier, Multiplier]:
        """For the products that keep the old cell state, that add to it, and that give the hidden state."""
        kept, added, shown = ACTIVATION_SCALE, ACTIVATION_SCALE**2 / cell.scale, ACTIVATION_SCALE**2 / self.scale
        return Multiplier.of(kept), Multiplier.of(added), Multiplier.of(shown)

    def infer(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> tuple[TensorType, TensorType]:
        return TensorType(cell.shape, self.dtype, Quant.per_tensor(self.scale, self.zero_point)), cell

    def rows_needed(self, gates: TensorType, recurrent: TensorType, cell: TensorType) -> tuple[RowSpans, ...]:
        return (RowSpans.same(cell.shape[0]),) * 3

    def evaluate(self, gates: Value, recurrent: Value, cell: Value) -> tuple[Array, Array]:
        def activate(op: Op, type: TensorType, data: Array) -> Array:
            return apply(op, Value(type.with_shape(data.shape), data))[0].centered

        def product(multiplier: Multiplier, a: Array, b: Array) -> Array:
            return saturate(multiplier.apply(a * b, Rounding.DOUBLE), DType.INT16)

        sums = np.split(saturate(gates.centered + recurrent.centered, DType.INT16), 4, axis=-1)
        activations = Logistic(), Logistic(), Tanh(), Logistic()
        take, keep, news, show = (activate(op, gates.type, each) for op, each in zip(activations, sums, strict=True))
        kept, added, shown = self.multipliers(cell.type)
        state = saturate(product(kept, keep, cell.centered) + product(added, take, news), DType.INT16)
        state = state if self.clip is None else np.clip(state, -self.clip, self.clip)
        hidden = shown.apply(show * activate(Tanh(), cell.type, state), Rounding.DOUBLE)
        return saturate(hidden + self.zero_point, self.dtype), state


@dataclass(frozen=True, kw_only=True)
class Lstm(Op):
    """Runs `lstm_cell` along axis 1 of `gates`. It gives the hidden state after each step, and the last cell state.

    At each step, `weights` times the hidden state, requantized, is the recurrent share of the gates.
    """

    name = "lstm"
    means_real_numbers = True
    clip: int | None = None

    @requires("The gates are `[batch, steps, 4 * units]`, and both states `[batch, units]` with one scale.")
    def _shapes_agree(self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType) -> bool:
        return gates.rank == 3 and hidden.is_per_tensor and hidden.shape == cell.shape

    @requires("The weights are int8, with a zero point of 0.")
    def _is_symmetric(self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType) -> bool:
        return weights.dtype is DType.INT8 and not weights.zero_points.any()

    def step(self, hidden: TensorType) -> LstmCell:
        return LstmCell(scale=hidden.scale, zero_point=hidden.zero_point, dtype=hidden.dtype, clip=self.clip)

    def infer(
        self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType
    ) -> tuple[TensorType, TensorType]:
        dense, to_gates = gate_stages(hidden)
        recurrent = to_gates.output_type(dense.output_type(hidden, weights))
        self.step(hidden).output_types(gates.with_shape(gates.shape[::2]), recurrent, cell)
        return hidden.with_shape((*gates.shape[:2], hidden.shape[1])), cell

    def evaluate(self, gates: Value, weights: Value, hidden: Value, cell: Value) -> tuple[Array, Array]:
        (dense, to_gates), sequence = gate_stages(hidden.type), []
        for share in gates.data.swapaxes(0, 1):
            (recurrent,) = apply(to_gates, *apply(dense, hidden, weights))
            hidden, cell = apply(self.step(hidden.type), Value(recurrent.type, share), recurrent, cell)
            sequence.append(hidden.data)
        return np.stack(sequence, 1), cell.data

    def multiplications(self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType) -> int:
        return gates.elements * hidden.shape[1]


@dataclass(frozen=True, kw_only=True)
class Svdf(Op):
    """The time stage of an SVDF layer: filters each feature of `history[batch, steps, features]`, to int8.

    Each output sums the products of `rank` neighbouring features with `weights[features, steps]`, and its bias.
    As in TFLite Micro, a value wraps around if it overflows its type once `offset` is added.
    """

    name = "svdf"
    means_real_numbers = True
    rank: int = 1
    scale: float
    zero_point: int = 0
    offset: int = 0

    @requires("The history and the weights are both int8 or both int16, each with one scale and a zero point of 0.")
    def _types_agree(self, history: TensorType, weights: TensorType, bias: TensorType) -> bool:
        is_symmetric = all(each.is_per_tensor and each.zero_point == 0 for each in (history, weights))
        return is_symmetric and history.dtype is weights.dtype and history.dtype in (DType.INT8, DType.INT16)

    @requires("There is a weight for each feature and step, and an int32 bias for each `rank` features.")
    def _shapes_agree(self, history: TensorType, weights: TensorType, bias: TensorType) -> bool:
        has_bias = bias.dtype is DType.INT32 and bias.rank == 1 and bias.elements * self.rank == history.shape[-1]
        return history.rank == 3 and weights.shape == history.shape[:0:-1] and has_bias

    @requires("The output's scale is more than the product of the operands'.")
    def _sum_shrinks(self, history: TensorType, weights: TensorType, bias: TensorType) -> bool:
        return history.scale * weights.scale < self.scale

    def multiplier(self, history: TensorType, weights: TensorType) -> Multiplier:
        return Multiplier.of(history.scale * weights.scale / self.scale)

    def infer(self, history: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        return TensorType((history.shape[0], bias.elements), DType.INT8, Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, history: Value, weights: Value, bias: Value) -> Array:
        values = (history.centered + self.offset).astype(history.data.dtype).astype(np.int64) - self.offset
        sums = (values * weights.centered.T).sum(1).reshape(len(values), -1, self.rank).sum(2) + bias.data
        scaled = self.multiplier(history.type, weights.type).apply(sums, Rounding.DOUBLE)
        return saturate(scaled + self.zero_point, DType.INT8)

    def multiplications(self, history: TensorType, weights: TensorType, bias: TensorType) -> int:
        return history.elements
