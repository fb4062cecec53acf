"""LSTM and SVDF. Their products with the input are ordinary dense layers, which every target has tuned kernels for."""

import math

import numpy as np
from tflite import ActivationFunctionType

from aotc.errors import InputError
from aotc.frontend import cures
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Quant, Tensor, TensorType
from aotc.ops.linear import Dense
from aotc.ops.movement import Concat, Slice, Transpose
from aotc.ops.recurrent import Lstm, LstmCell, Svdf, gate_stages
from aotc.ops.tail import BiasAdd, Requantize

# The LSTM's inputs. Each range is in the order of the gates: input, forget, cell, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": range(9, 12), "a projection": range(16, 18), "layer normalization": range(20, 24)}


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", ignoring=["proj_clip", "asymmetric_quantize_inputs"])
def sequence_lstm(layer: Layer) -> Tensor:
    _check_is_plain_lstm(layer)
    x = _swap_batch_and_time(layer, layer.input())
    hidden, cell = _state(layer, _HIDDEN, "hidden"), _state(layer, _CELL, "cell")
    input_weights, recurrent_weights = _stacked(layer, _INPUT_WEIGHTS), _stacked(layer, _RECURRENT_WEIGHTS)
    bias = Tensor.constant(layer.name, np.concatenate([layer.constant(index).ravel() for index in _BIASES]))
    dense, to_gates = gate_stages(x.type)
    gates = layer.add(to_gates, layer.add(BiasAdd(), layer.add(dense, x, input_weights), bias))
    batch, steps, _ = x.shape
    clip = layer.option("cell_clip")
    limit = int(min(clip / cell.type.scale, DType.INT16.limits[1])) if clip > 0 else None
    if steps == 1:
        recurrent = layer.add(to_gates, layer.add(dense, hidden, recurrent_weights))
        step = LstmCell(clip=limit, scale=hidden.type.scale, zero_point=hidden.type.zero_point, dtype=x.type.dtype)
        last, next_cell = layer.add_node(step, layer.reshape(gates, recurrent.shape), recurrent, cell)
        sequence = layer.reshape(last, (batch, 1, last.shape[-1]))
    else:
        sequence, next_cell = layer.add_node(Lstm(clip=limit), gates, recurrent_weights, hidden, cell)
        last = layer.add(Slice(starts=(0, steps - 1, 0), shape=(batch, 1, sequence.shape[-1])), sequence)
    layer.context.variables.write(layer.stored_input(_HIDDEN), layer.reshape(last, hidden.shape))
    layer.context.variables.write(layer.stored_input(_CELL), next_cell)
    return _swap_batch_and_time(layer, sequence)


def _state(layer: Layer, index: int, role: str) -> Tensor:
    stored = layer.stored_input(index)
    if not stored.is_variable:
        raise InputError(f"Its {role} state is not a variable. Pass no initial_state, or unroll it:{cures.UNROLL}")
    return layer.context.variables.read(stored, f"{layer.name}/{role}", stored.type)


def _check_is_plain_lstm(layer: Layer) -> None:
    variants = [variant for variant, indices in _VARIANTS.items() if any(map(layer.has_input, indices))]
    variants += ["coupled input and forget gates"] * (not layer.has_input(_INPUT_WEIGHTS[0]))
    variants += ["an activation other than tanh"] * (
        layer.option("fused_activation_function") != ActivationFunctionType.TANH
    )
    if variants:
        raise InputError(f"A fused LSTM with {' and '.join(variants)} is not supported. Unroll it:{cures.UNROLL}")
    state, output = layer.stored_input(_HIDDEN).type, layer.output_quant()
    if state.zero_point != output.zero_point or not math.isclose(state.scale, output.scale, rel_tol=1e-3):
        raise InputError(
            f"The converter misquantized it: its state has the scale {state.scale:.4g} and the zero point "
            f"{state.zero_point}, but the same numbers leave it as {output.scale:.4g} and {output.zero_point}, "
            "so every runtime gives wrong answers. That happens when an LSTM feeds a concatenation, "
            f"as in Bidirectional. Give that merge_mode='sum', or unroll the LSTM:{cures.UNROLL}"
        )


def _swap_batch_and_time(layer: Layer, x: Tensor) -> Tensor:
    if x.type.rank != 3:
        raise InputError(f"Its input is {x.type}, not a batch of sequences. Export the model again.")
    if not layer.option("time_major"):
        return x
    if 1 in x.shape[:2]:
        return layer.reshape(x, (x.shape[1], x.shape[0], x.shape[2]))
    return layer.add(Transpose(permutation=(1, 0, 2)), x)


def _stacked(layer: Layer, indices: range) -> Tensor:
    """The gates' matrices as one, with a scale for each row."""
    types = [layer.input(index).type for index in indices]
    if any(each.rank != 2 or each.shape != types[0].shape or each.zero_points.any() for each in types):
        raise InputError("Its gates' weights must be matrices of one shape, with a zero point of 0.")
    scales = np.concatenate([np.broadcast_to(each.scales, each.shape)[:, 0] for each in types])
    return Tensor.constant(layer.name, np.concatenate(list(map(layer.constant, indices))), Quant.per_axis(scales, 0, 0))


# No runtime applies an integer SVDF's activation: its output's range does that.
@converts("SVDF", ignoring=["fused_activation_function", "asymmetric_quantize_inputs"])
def svdf(layer: Layer) -> Tensor:
    x, feature_weights, time_weights = map(layer.input, range(3))
    variable, output, rank = layer.stored_input(4), layer.output_quant(), layer.option("rank")
    if x.type.rank != 2 or time_weights.type.rank != 2 or rank < 1 or not variable.type.is_per_tensor:
        raise InputError("It needs a matrix as input, a matrix of time weights, a rank and a quantized state.")
    (filters, memory), batch, scale = time_weights.shape, x.shape[0], variable.type.scale
    features = layer.add(Requantize(scale=scale, dtype=variable.dtype), layer.add(Dense(), x, feature_weights))
    history = layer.reshape(features, (batch, 1, filters))
    if memory > 1:  # the oldest step that the file's state holds is never read
        past_type = TensorType((batch, memory - 1, filters), variable.dtype, Quant.per_tensor(scale))
        history = layer.add(
            Concat(axis=1), layer.context.variables.read(variable, f"{layer.name}/past", past_type), history
        )
        layer.context.variables.write(variable, layer.add(Slice(starts=(0, 1, 0), shape=past_type.shape), history))
    bias = layer.constant(3) if layer.has_input(3) else np.zeros(max(filters // rank, 1), np.int32)
    in_time = Svdf(rank=rank, scale=output.scale, zero_point=output.zero_point, offset=variable.type.zero_point)
    return layer.add(in_time, history, time_weights, Tensor.constant(layer.name, bias))
