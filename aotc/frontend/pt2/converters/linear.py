"""Convolutions, matrix products and attention."""

import math
from collections.abc import Sequence

import numpy as np

from aotc.errors import InputError
from aotc.frontend.composing import linear as shared
from aotc.frontend.pt2.converters.elementwise import times, where
from aotc.frontend.pt2.converters.movement import repeat, transpose
from aotc.frontend.pt2.layer import TRAINING, Layer, converts, spread
from aotc.ir import DType, Shape, Tensor
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Operation
from aotc.ops.softmax import Softmax
from aotc.ops.transposed import ConvTranspose
from aotc.ops.window import Layout, Window, same_padding


@converts("convolution", "conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
def convolution(
    layer: Layer,
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    stride: Shape = (1,),
    padding: Shape | str = (0,),
    dilation: Shape = (1,),
    transposed: bool = False,
    output_padding: Shape = (0,),
    groups: int = 1,
) -> Tensor:
    size, rank = weight.shape[2:], weight.type.rank - 2
    images, strides, dilations = (
        layer.reshape(x, (-1, *x.shape[-rank - 1 :])),
        spread(stride, rank),
        spread(dilation, rank),
    )
    if isinstance(padding, str):
        amounts = same_padding(images.shape[2:], size, strides, dilations) if padding == "same" else ((0, 0),) * rank
    else:
        amounts = tuple((each, each) for each in spread(padding, rank))
    if transposed or "transpose" in layer.operator:
        crop = tuple((a, b - more) for (a, b), more in zip(amounts, spread(output_padding, rank), strict=True))
        op = ConvTranspose(strides=strides, dilations=dilations, crop=crop, layout=Layout.NCHW)
        sums = layer.add(op, images, shared.filters_first(layer, weight, groups))
    else:
        sums = shared.convolved(layer, images, weight, Window(size, strides, dilations, amounts), groups)
    return layer.reshape(shared.with_bias(layer, sums, bias), sums.shape[-x.type.rank :])


@converts("linear")
def linear(layer: Layer, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = x if x.type.rank > 1 else layer.reshape(x, (1, -1))
    sums = layer.add(MatMul(transpose_b=True), rows, layer.reshape(weight, (-1, weight.shape[-1])))
    return layer.reshape(
        layer.arithmetic(Operation.ADD, sums, bias) if bias else sums, x.shape[:-1] + weight.shape[:-1]
    )


@converts("matmul", "mm", "bmm", "mv", "dot")
def matmul(
    layer: Layer,
    x: Tensor,
    other: Tensor | None = None,
    mat2: Tensor | None = None,
    vec: Tensor | None = None,
    tensor: Tensor | None = None,
) -> Tensor:
    (right,) = filter(None, (other, mat2, vec, tensor))
    return shared.matrix_product(layer, x, right)


@converts("addmm")
def add_product(layer: Layer, x: Tensor, mat1: Tensor, mat2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    product = times(layer, shared.matrix_product(layer, mat1, mat2), alpha)
    return layer.arithmetic(Operation.ADD, product, times(layer, x, beta)) if beta else product


@converts("baddbmm")
def add_products(layer: Layer, x: Tensor, batch1: Tensor, batch2: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return add_product(layer, x, batch1, batch2, beta, alpha)


@converts("outer")
def outer(layer: Layer, x: Tensor, vec2: Tensor) -> Tensor:
    return layer.arithmetic(Operation.MUL, *layer.promoted(layer.reshape(x, (-1, 1)), vec2))


@converts("einsum")
def einsum(layer: Layer, equation: str, tensors: Sequence[Tensor], path: Shape | None = None) -> Tensor:
    return shared.einsum(layer, equation, tensors)


@converts("scaled_dot_product_attention")
def attention(
    layer: Layer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p:
        raise InputError(TRAINING)
    if enable_gqa:
        key, value = (repeat(layer, each, query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    scores = shared.matrix_product(layer, query, transpose(layer, key))
    scores = times(layer, scores, 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    if is_causal:
        layer.builder.allow_constant(math.prod(scores.shape[-2:]), 1)
        attn_mask = layer.tensor(np.tri(scores.shape[-2], scores.shape[-1], dtype=bool), DType.BOOL)
    if attn_mask and attn_mask.type.dtype is DType.BOOL:
        scores = where(layer, attn_mask, scores, -math.inf)
    elif attn_mask:
        scores = layer.arithmetic(Operation.ADD, scores, attn_mask)
    return shared.matrix_product(layer, layer.add(Softmax(axis=scores.type.rank - 1), scores), value)
