"""Pools, whose names end in the number of spatial axes."""

import re

from aotc.frontend.composing.movement import joined, sliced
from aotc.frontend.composing.pool import average_pool_of, max_pool_of, rounded_up
from aotc.frontend.limits import check_operation_count
from aotc.frontend.pt2.layer import Layer, converts, spread
from aotc.ir import Op, Shape, Tensor
from aotc.ops.reduction import Mean, ReduceMax
from aotc.ops.window import Window


def _rank(layer: Layer) -> int:
    return int(re.findall(r"\d", layer.operator)[0])


def _window(rank: int, size: Shape, stride: Shape, padding: Shape, dilation: Shape = (1,)) -> Window:
    amounts = tuple((each, each) for each in spread(padding, rank))
    return Window(spread(size, rank), spread(stride or size, rank), spread(dilation, rank), amounts)


def _pooled(layer: Layer, op: Op, x: Tensor) -> Tensor:
    """The batch may have no axis."""
    result = layer.add(op, layer.reshape(x, (-1, *x.shape[-_rank(layer) - 1 :])))
    return layer.reshape(result, result.shape[-x.type.rank :])


@converts("max_pool1d", "max_pool2d", "max_pool1d_with_indices", "max_pool2d_with_indices")
def max_pool(
    layer: Layer,
    x: Tensor,
    *,
    kernel_size: Shape,
    stride: Shape = (),
    padding: Shape = (0,),
    dilation: Shape = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    window = _window(rank := _rank(layer), kernel_size, stride, padding, dilation)
    return _pooled(layer, max_pool_of(rounded_up(window, x.shape[-rank:]) if ceil_mode else window), x)


@converts("avg_pool1d", "avg_pool2d")
def average_pool(
    layer: Layer,
    x: Tensor,
    *,
    kernel_size: Shape,
    stride: Shape = (),
    padding: Shape = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    explicit = _window(rank := _rank(layer), kernel_size, stride, padding)
    window = rounded_up(explicit, x.shape[-rank:]) if ceil_mode else explicit
    return _pooled(layer, average_pool_of(window, explicit.padding if count_include_pad else ()), x)


@converts(*(f"adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (1, 2)), "_adaptive_avg_pool2d")
def adaptive_pool(layer: Layer, x: Tensor, output_size: Shape) -> Tensor:
    rank, is_average = _rank(layer), "avg" in layer.operator
    axes, counts = range(x.type.rank)[-rank:], spread(output_size, rank)
    reduction = Mean if is_average else ReduceMax
    if set(counts) == {1}:
        return layer.add(reduction(axes=tuple(axes), keep_dims=True), x)
    check_operation_count(sum(counts))
    spans = [
        [range(index * length // count, -(-(index + 1) * length // count)) for index in range(count)]
        for length, count in zip(x.shape[-rank:], counts, strict=True)
    ]
    size, strides = (
        tuple(len(each[0]) for each in spans),
        tuple(each[1].start if each[1:] else len(each[0]) for each in spans),
    )
    is_even = all(
        span == range(index * stride, index * stride + length)
        for each, length, stride in zip(spans, size, strides, strict=True)
        for index, span in enumerate(each)
    )
    if is_even and min(strides) > 0:
        window = _window(rank, size, strides, (0,))
        return _pooled(layer, average_pool_of(window, ()) if is_average else max_pool_of(window), x)
    for axis, each in zip(axes, spans, strict=True):
        op = reduction(axes=(axis,), keep_dims=True)
        x = joined(layer, [layer.add(op, sliced(layer, x, {axis: span})) for span in each], axis)
    return x
