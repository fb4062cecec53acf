"""LSTM and SVDF. Their products with the input are ordinary dense layers, which every target has tuned kernels for."""

import math

import numpy as np
from tflite import ActivationFunctionType

from aotc.errors import InputError
from aotc.frontend import cures
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Quant, Tensor
from aotc.ops.linear import Dense
from aotc.ops.loop import swapping_batch_and_time
from aotc.ops.movement import Concat, Slice
from aotc.ops.recurrent import Lstm, Svdf, gate_stages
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
    input_weights, recurrent_weights = _stacked(layer, _INPUT_WEIGHTS, x), _stacked(layer, _RECURRENT_WEIGHTS, x)
    bias = Tensor.constant(layer.name, np.concatenate([layer.constant(index).ravel() for index in _BIASES]))
    gates = _share_of_gates(layer, x, input_weights, bias)
    batch, steps, _ = x.shape
    clip = layer.option("cell_clip")
    limit = (
        None if not clip > 0 else int(min(clip / cell.type.scale, DType.INT16.limits[1])) if cell.type.quant else clip
    )
    if steps == 1:
        recurrent, step = _share_of_gates(layer, hidden, recurrent_weights), Lstm(clip=limit).step(hidden.type)
        last, next_cell = layer.add_node(step, layer.reshape(gates, recurrent.shape), recurrent, cell)
        sequence = layer.reshape(last, (batch, 1, last.shape[-1]))
    else:
        sequence, next_cell = layer.add_node(Lstm(clip=limit), gates, recurrent_weights, hidden, cell)
        last = layer.add(Slice(starts=(0, steps - 1, 0), shape=(batch, 1, sequence.shape[-1])), sequence)
    layer.context.variables.write(layer.stored_input(_HIDDEN), layer.reshape(last, hidden.shape))
    layer.context.variables.write(layer.stored_input(_CELL), next_cell)
    return _swap_batch_and_time(layer, sequence)


def _share_of_gates(layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    dense, to_gates = gate_stages(x.type)
    sums = layer.add(dense, x, weights)
    sums = layer.add(BiasAdd(), sums, bias) if bias else sums
    return sums if x.type.dtype is DType.FLOAT32 else layer.add(to_gates, sums)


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
    if layer.input().type.dtype is DType.FLOAT32:
        return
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
    return layer.add(swapping_batch_and_time(x.shape), x) if layer.option("time_major") else x


def _stacked(layer: Layer, indices: range, x: Tensor) -> Tensor:
    """The gates' matrices as one. Integers have a scale for each row."""
    matrices = [layer.weights(index, x) for index in indices]
    types = [each.type for each in matrices]
    if any(each.rank != 2 or each.shape != types[0].shape or each.zero_points.any() for each in types):
        raise InputError("Its gates' weights must be matrices of one shape, with a zero point of 0.")
    if all(each.is_constant and each.type.dtype is DType.FLOAT32 for each in matrices):
        return layer.add(Concat(axis=0), *matrices)
    scales = np.concatenate([np.broadcast_to(each.scales, each.shape)[:, 0] for each in types])
    return Tensor.constant(layer.name, np.concatenate(list(map(layer.constant, indices))), Quant.per_axis(scales, 0, 0))


# No runtime applies an integer SVDF's activation: its output's range does that.
@converts("SVDF", ignoring=["fused_activation_function", "asymmetric_quantize_inputs"])
def svdf(layer: Layer) -> Tensor:
    x, variable, rank = layer.input(), layer.stored_input(4), layer.option("rank")
    feature_weights, time_weights, is_float = layer.weights(1, x), layer.weights(2, x), x.type.dtype is DType.FLOAT32
    if x.type.rank != 2 or time_weights.type.rank != 2 or rank < 1 or variable.type.is_per_tensor == is_float:
        raise InputError("It needs a matrix as input, a matrix of time weights, a rank, and a state like its input.")
    (filters, memory), batch = time_weights.shape, x.shape[0]
    features = layer.add(Dense(), x, feature_weights)
    if not is_float:
        features = layer.add(Requantize(scale=variable.type.scale, dtype=variable.dtype), features)
    history = layer.reshape(features, (batch, 1, filters))
    if memory > 1:  # the oldest step that the file's state holds is never read
        past_type = history.type.with_shape((batch, memory - 1, filters))
        history = layer.add(
            Concat(axis=1), layer.context.variables.read(variable, f"{layer.name}/past", past_type), history
        )
        layer.context.variables.write(variable, layer.add(Slice(starts=(0, 1, 0), shape=past_type.shape), history))
    no_bias = np.zeros(max(filters // rank, 1), np.float32 if is_float else np.int32)
    bias = Tensor.constant(layer.name, layer.constant(3) if layer.has_input(3) else no_bias)
    if is_float:
        return layer.activate(layer.add(Svdf(rank=rank), history, time_weights, bias))
    output = layer.output_quant()
    in_time = Svdf(rank=rank, scale=output.scale, zero_point=output.zero_point, offset=variable.type.zero_point)
    return layer.add(in_time, history, time_weights, bias)
