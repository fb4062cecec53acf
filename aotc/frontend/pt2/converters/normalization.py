"""Normalisations: with fixed statistics, or with those of the tensor itself."""

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.normalization import group_normalized, scaled_and_shifted
from aotc.frontend.pt2.layer import TRAINING, Layer, converts
from aotc.ir import Shape, Tensor
from aotc.ops.standardization import BatchNorm, Standardize


@converts(
    "batch_norm", "native_batch_norm", "_native_batch_norm_legit_no_training", "_native_batch_norm_legit.no_stats"
)
def batch_norm(
    layer: Layer,
    x: Tensor,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
    eps: float,
) -> Tensor:
    if running_mean is None or running_var is None:  # as an instance norm is once it is decomposed
        if x.shape[0] > 1:
            raise InputError("It normalises across the batch. Set track_running_stats, or export a batch of 1.")
        return group_norm(layer, x, num_groups=x.shape[1], weight=weight, bias=bias, eps=eps)
    if training:
        raise InputError(TRAINING)
    gains, offsets = weight or layer.tensor(np.ones(x.shape[1])), bias or layer.tensor(np.zeros(x.shape[1]))
    return layer.add(BatchNorm(axis=1, epsilon=eps), x, gains, offsets, running_mean, running_var)


@converts("instance_norm")
def instance_norm(
    layer: Layer,
    x: Tensor,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    eps: float,
) -> Tensor:
    if use_input_stats:
        return group_norm(layer, x, num_groups=x.shape[1], weight=weight, bias=bias, eps=eps)
    return batch_norm(layer, x, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var, eps=eps)


@converts("group_norm", "native_group_norm")
def group_norm(
    layer: Layer,
    x: Tensor,
    *,
    num_groups: int = 0,
    group: int = 0,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    return group_normalized(layer, x, num_groups or group, eps, layer.optional(weight), layer.optional(bias))


@converts("layer_norm", "native_layer_norm", "rms_norm", "_fused_rms_norm")
def layer_norm(
    layer: Layer,
    x: Tensor,
    *,
    normalized_shape: Shape,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    is_centered = "rms" not in layer.operator
    default = 1e-5 if is_centered else float(np.finfo(np.float32).eps)
    axes = tuple(range(x.type.rank)[-len(normalized_shape) :])
    op = Standardize(axes=axes, epsilon=default if eps is None else eps, centered=is_centered)
    return scaled_and_shifted(layer, layer.add(op, x), layer.optional(weight), layer.optional(bias))
