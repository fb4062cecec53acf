"""Layers that work along time. Their state is an operand and a result like any other."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Op, Quant, TensorType, Value, requires
from aotc.ops.cells import GATE_SCALE, LstmCell, are_floats
from aotc.ops.fixed_point import Multiplier, Rounding, saturate
from aotc.ops.float_error import magnitudes, sum_error
from aotc.ops.fused import Fused
from aotc.ops.linear import Dense
from aotc.ops.reference import apply
from aotc.ops.rescaling import numbers
from aotc.ops.tail import Requantize


def gate_stages(x: TensorType) -> tuple[Dense, Requantize]:
    """What takes an integer LSTM's input, or its hidden state, to its share of the gates."""
    is_wide = x.dtype is DType.INT16
    rounding = Rounding.REDUCED if is_wide else Rounding.DOUBLE
    dense = Dense(accumulator=DType.INT64 if is_wide else DType.INT32)
    return dense, Requantize(scale=GATE_SCALE, dtype=DType.INT16, rounding=rounding)


def recurrent_share(hidden: TensorType) -> Op:
    return Dense() if are_floats(hidden) else Fused(stages=gate_stages(hidden))


@dataclass(frozen=True, kw_only=True)
class Lstm(Op):
    """Runs `lstm_cell` along axis 1 of `gates`. It gives the hidden state after each step, and the last cell state.

    At each step, `weights` times the hidden state, requantized unless it is float, is the recurrent share of the gates.
    """

    name = "lstm"
    means_real_numbers = True
    clip: int | float | None = None

    @requires("The gates are `[batch, steps, 4 * units]`, and both states `[batch, units]`, float32 or with one scale.")
    def _shapes_agree(self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType) -> bool:
        return gates.rank == 3 and (hidden.is_per_tensor or are_floats(hidden)) and hidden.shape == cell.shape

    @requires("The weights are float32 as the states are, or int8 with a zero point of 0.")
    def _is_symmetric(self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType) -> bool:
        return are_floats(weights, hidden, cell) or (weights.dtype is DType.INT8 and not weights.zero_points.any())

    def step(self, hidden: TensorType) -> LstmCell:
        if are_floats(hidden):
            return LstmCell(clip=self.clip)
        return LstmCell(scale=hidden.scale, zero_point=hidden.zero_point, dtype=hidden.dtype, clip=self.clip)

    def infer(
        self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType
    ) -> tuple[TensorType, TensorType]:
        recurrent = recurrent_share(hidden).output_type(hidden, weights)
        self.step(hidden).output_types(gates.with_shape(gates.shape[::2]), recurrent, cell)
        return hidden.with_shape((*gates.shape[:2], hidden.shape[1])), cell

    def evaluate(self, gates: Value, weights: Value, hidden: Value, cell: Value) -> tuple[Array, Array]:
        product, sequence = recurrent_share(hidden.type), []
        for share in gates.data.swapaxes(0, 1):
            (recurrent,) = apply(product, hidden, weights)
            hidden, cell = apply(self.step(hidden.type), Value(recurrent.type, share), recurrent, cell)
            sequence.append(hidden.data)
        return np.stack(sequence, 1), cell.data

    def is_exact(self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType) -> bool:
        return not are_floats(cell)

    def rounding_error(self, *operands: Value) -> tuple[Array, Array]:
        """If each step is given the reference's hidden state."""
        sequence = self.evaluate(*operands)[0]
        gates, weights, hidden, cell = map(numbers, operands)
        before, step = np.concatenate([hidden[:, None], sequence[:, :-1]], 1), self.step(operands[2].type)
        sums = gates + before @ weights.T
        errors = sum_error(np.abs(gates) + np.abs(before) @ np.abs(weights).T, weights.shape[1] + 1)
        of_shown, of_cell = np.zeros_like(before), np.zeros_like(cell)
        for time in range(sums.shape[1]):
            kept = np.split(1 / (1 + np.exp(-sums[:, time] - errors[:, time])), 4, axis=-1)[1]
            of_shown[:, time], of_cell = step.errors(errors[:, time], cell, of_cell * kept)
            _, cell = step.of_floats(sums[:, time], cell)
        return of_shown, of_cell

    def multiplications(self, gates: TensorType, weights: TensorType, hidden: TensorType, cell: TensorType) -> int:
        return gates.elements * hidden.shape[1]


@dataclass(frozen=True, kw_only=True)
class Svdf(Op):
    """The time stage of an SVDF layer: filters each feature of `history[batch, steps, features]`, to int8 or float32.

    Each output sums the products of `rank` neighbouring features with `weights[features, steps]`, and its bias.
    As in TFLite Micro, a value wraps around if it overflows its type once `offset` is added.
    """

    name = "svdf"
    means_real_numbers = True
    rank: int = 1
    scale: float = 0.0
    zero_point: int = 0
    offset: int = 0

    @requires(
        "The history and the weights are of one type: float32, or int8 or int16 with one scale and no zero point."
    )
    def _types_agree(self, history: TensorType, weights: TensorType, bias: TensorType) -> bool:
        is_symmetric = all(each.is_per_tensor and each.zero_point == 0 for each in (history, weights))
        are_narrow = is_symmetric and history.dtype is weights.dtype and history.dtype in (DType.INT8, DType.INT16)
        return are_narrow or are_floats(history, weights)

    @requires("There is a weight for each feature and step, and an int32 or float32 bias for each `rank` features.")
    def _shapes_agree(self, history: TensorType, weights: TensorType, bias: TensorType) -> bool:
        if history.rank != 3 or bias.dtype is not (DType.INT32 if history.quant else DType.FLOAT32):
            return False
        return (
            weights.shape == history.shape[:0:-1] and bias.rank == 1 and bias.elements * self.rank == history.shape[2]
        )

    @requires("The output's scale is more than the product of the operands'. Floats take none, and no offset.")
    def _sum_shrinks(self, history: TensorType, weights: TensorType, bias: TensorType) -> bool:
        if are_floats(history):
            return self.scale == self.zero_point == self.offset == 0
        return history.scale * weights.scale < self.scale

    def multiplier(self, history: TensorType, weights: TensorType) -> Multiplier:
        return Multiplier.of(history.scale * weights.scale / self.scale)

    def infer(self, history: TensorType, weights: TensorType, bias: TensorType) -> TensorType:
        if are_floats(history):
            return history.with_shape((history.shape[0], bias.elements))
        return TensorType((history.shape[0], bias.elements), DType.INT8, Quant.per_tensor(self.scale, self.zero_point))

    def evaluate(self, history: Value, weights: Value, bias: Value) -> Array:
        values = numbers(history)
        if self.offset:
            values = (values + self.offset).astype(history.data.dtype).astype(np.int64) - self.offset
        sums = (values * numbers(weights).T).sum(1).reshape(len(values), -1, self.rank).sum(2) + bias.data
        if are_floats(history.type):
            return np.asarray(sums)
        scaled = self.multiplier(history.type, weights.type).apply(sums, Rounding.DOUBLE)
        return saturate(scaled + self.zero_point, DType.INT8)

    def is_exact(self, history: TensorType, weights: TensorType, bias: TensorType) -> bool:
        return not are_floats(history)

    def rounding_error(self, history: Value, weights: Value, bias: Value) -> Array:
        return sum_error(
            self.evaluate(*map(magnitudes, (history, weights, bias))), history.type.shape[1] * self.rank + 1
        )

    def multiplications(self, history: TensorType, weights: TensorType, bias: TensorType) -> int:
        return history.elements
