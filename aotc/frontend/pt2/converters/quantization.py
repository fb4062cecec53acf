"""Quantize and dequantize, as PT2E, torchao and fake quantization spell them."""

from dataclasses import dataclass

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing.composer import axis_within
from aotc.frontend.composing.elementwise import clipped
from aotc.frontend.composing.quantization import PER_CHANNEL_ACTIVATIONS, dequantized_activations
from aotc.frontend.pt2.layer import Layer, Operand, converts
from aotc.ir import Array, DType, Quant, Shape, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.rescaling import NARROW
from aotc.quantize.reals import Target

_PT2E = "quantized_decomposed"
_GRAINS = ("tensor", "channel", "token", "channel_group")
_CHOOSERS = ("", "_symmetric", "_per_token", "_per_token_asymmetric")


@dataclass(frozen=True)
class Dynamic:
    """What dynamic quantization computes. The activations are left unrounded, and their layer in float."""

    floats: Tensor


@converts(*(f"{_PT2E}.choose_qparams{kind}" for kind in _CHOOSERS))
def choose_parameters(layer: Layer, x: Tensor, quant_min: int = 0, quant_max: int = 0, eps: float = 0) -> list[Dynamic]:
    return [Dynamic(x)] * 2


@converts("torchao.choose_qparams_affine")
def choose_affine_parameters(
    layer: Layer,
    x: Tensor,
    *,
    mapping_type: str,
    block_size: Shape,
    target_dtype: str,
    quant_min: int | None = None,
    quant_max: int | None = None,
    eps: float | None = None,
    scale_dtype: str | None = None,
    zero_point_dtype: str | None = None,
    keepdim: bool = False,
) -> list[Dynamic]:
    return [Dynamic(x)] * 2


def _blocks(x: Tensor, axis: int | None, group_size: int | None, block_size: Shape | None) -> Shape:
    """The shape of the elements that share a scale."""
    if group_size:
        return (*[1] * (x.type.rank - 1), min(group_size, x.shape[-1]))
    own = None if axis is None else axis_within(axis, x.type.rank)
    return block_size or tuple(1 if each == own else length for each, length in enumerate(x.shape))


def _parameters(layer: Layer, x: Tensor, blocks: Shape, scale: Operand | None, point: Operand | None) -> list[Array]:
    """The scales and the zero points, with an axis for each of the tensor's."""
    counts = [length // block for length, block in zip(x.shape, blocks, strict=True)]
    scales = layer.constant(scale or 0).astype(np.float32).reshape(counts)
    return [scales, layer.constant(point).astype(np.int64).reshape(counts) if point else np.zeros(counts, np.int64)]


def _for_each_element(parameters: Array, blocks: Shape) -> Array:
    for axis, block in enumerate(blocks):
        parameters = parameters.repeat(block, axis) if parameters.shape[axis] > 1 else parameters
    return parameters


@converts(*(f"{_PT2E}.quantize_per_{grain}" for grain in _GRAINS), "torchao.quantize_affine")
def quantize(
    layer: Layer,
    x: Tensor,
    *,
    scale: Operand | Dynamic | None = None,
    zero_point: Operand | None = None,
    scales: Operand | Dynamic | None = None,
    zero_points: Operand | None = None,
    axis: int | None = None,
    group_size: int | None = None,
    block_size: Shape | None = None,
    quant_min: Operand | None = None,
    quant_max: Operand | None = None,
    dtype: str = "",
    output_dtype: str = "",
) -> Tensor | Dynamic:
    if isinstance(scale := scale or scales, Dynamic):
        return Dynamic(x)
    dtype, blocks = dtype or output_dtype, _blocks(x, axis, group_size, block_size)
    if dtype not in (*NARROW, DType.INT32):
        raise InputError(f"Quantizing to {dtype} is not supported. Use {', '.join(NARROW)}.")
    steps, points = _parameters(layer, x, blocks, scale, zero_point or zero_points)
    low, high = (
        limit if given is None else int(layer.constant(given).item())
        for given, limit in zip((quant_min, quant_max), DType(dtype).limits, strict=True)
    )
    if (data := layer.builder.contents(x)) is not None:
        whole = np.rint(data * _for_each_element(1 / steps, blocks)) + _for_each_element(points, blocks)
        return Tensor.constant(x.name, np.clip(whole, low, high).astype(dtype))
    if steps.size > 1:
        raise InputError(PER_CHANNEL_ACTIVATIONS)
    if dtype not in NARROW:
        raise InputError(f"Activations of type {dtype} are not supported. Use {', '.join(NARROW)}.")
    return clipped(layer, layer.add(Target(DType(dtype), steps.item(), points.item()).quantize, x), low, high)


@converts(*(f"{_PT2E}.dequantize_per_{grain}" for grain in _GRAINS), "torchao.dequantize_affine")
def dequantize(
    layer: Layer,
    x: Tensor | Dynamic,
    *,
    scale: Operand | None = None,
    zero_point: Operand | None = None,
    scales: Operand | None = None,
    zero_points: Operand | None = None,
    axis: int | None = None,
    group_size: int | None = None,
    block_size: Shape | None = None,
    quant_min: Operand | None = None,
    quant_max: Operand | None = None,
    input_dtype: str = "",
) -> Tensor:
    if isinstance(x, Dynamic):
        return x.floats
    blocks = _blocks(x, axis, group_size, block_size)
    steps, points = _parameters(layer, x, blocks, scale or scales, zero_point or zero_points)
    axes = [each for each, count in enumerate(steps.shape) if count > 1]
    if axes[1:] or (axes and blocks[axes[0]] > 1):  # no integer kernel takes a scale that changes along a filter
        centered = layer.constant(x) - _for_each_element(points, blocks)
        return Tensor.constant(x.name, centered.astype(np.float32) * _for_each_element(steps, blocks))
    quant = Quant.per_axis(steps.ravel(), points.ravel(), axes[0] if axes else 0)
    if x.data is None:
        return dequantized_activations(layer, x, quant)
    return layer.add(Dequantize(), Tensor.constant(x.name, x.data, quant))


@converts(*(f"fake_quantize_per_{grain}_affine{mask}" for grain in _GRAINS[:2] for mask in ("", "_cachemask")))
def fake_quantize(
    layer: Layer,
    x: Tensor,
    *,
    scale: Operand,
    zero_point: Operand,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
) -> Tensor:
    holding = (each for each in (*NARROW, DType.INT32) if each.limits[0] <= quant_min <= quant_max <= each.limits[1])
    dtype = min(holding, key=lambda each: each.size)
    stored = quantize(
        layer, x, scale=scale, zero_point=zero_point, axis=axis, quant_min=quant_min, quant_max=quant_max, dtype=dtype
    )
    return dequantize(layer, stored, scale=scale, zero_point=zero_point, axis=axis)
