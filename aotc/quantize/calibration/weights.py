"""Rounds a layer's constants: symmetrically, with a scale for each filter."""

import numpy as np

from aotc.ir import Array, DType, Quant, Tensor

_CLIPS = {DType.INT4: np.arange(32, 11, -1) / 32, DType.INT8: np.arange(256, 240, -1) / 256}
_BIAS_BITS = 29  # which leaves int32 room for the sums, and for the bias to be corrected


def rounded_weights(weights: Tensor, dtype: DType, least_scales: Array) -> Tensor:
    """Of several scales for each filter, it takes the one that leaves the least error."""
    rows, top = weights.value.data.reshape(weights.shape[0], -1).astype(np.float64), dtype.limits[1]
    bottom = -top if dtype is DType.INT8 else dtype.limits[0]
    widest = np.abs(rows).max(1) / top
    widest[widest == 0] = widest.max() or 1

    def stored(scales: Array) -> Array:
        return np.asarray(np.clip(np.rint(rows / scales[:, None]), bottom, top))

    choices = np.maximum(_CLIPS[dtype][:, None] * widest, np.maximum(least_scales, 2.0**-60)).astype(np.float32)
    errors = [np.square(stored(scales) * scales[:, None] - rows).sum(1) for scales in choices]
    best = choices[np.argmin(errors, 0), np.arange(len(rows))]
    return Tensor.constant(
        weights.name, stored(best).reshape(weights.shape).astype(np.int8), Quant.per_axis(best, 0, 0), dtype
    )


def scales_that_hold(bias: Array, input_scale: float) -> Array:
    """The finest scales of the weights at which the bias fits its integer."""
    return np.asarray(np.abs(bias.astype(np.float64)) / input_scale / 2**_BIAS_BITS)


def rounded_bias(bias: Array, input_scale: float, weights: Tensor) -> Tensor:
    scales = input_scale * weights.type.scales.ravel()
    stored = np.clip(np.rint(bias / scales), -(2 << _BIAS_BITS), 2 << _BIAS_BITS)
    return Tensor.constant("bias", stored.astype(np.int32), Quant.per_axis(scales, 0, 0))


def rounded_operand(x: Tensor, dtype: DType) -> Tensor:
    """A constant that an operator takes as it does an activation."""
    data, top = x.value.data.astype(np.float64), dtype.limits[1]
    scale = float(np.float32(max(np.abs(data).max() / top, 2.0**-60)))
    return Tensor.constant(x.name, np.rint(data / scale).astype(dtype.numpy), Quant.per_tensor(scale))
