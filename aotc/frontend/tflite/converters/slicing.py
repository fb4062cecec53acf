"""Operators that take regular parts of a tensor."""

import itertools
from collections.abc import Sequence

from aotc.errors import InputError
from aotc.frontend.tflite.converters.shape import checked_axis
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.movement import Slice

_ALL = slice(None)


@converts("SLICE")
def slice_(layer: Layer) -> Tensor:
    spans = zip(layer.integers(1), layer.integers(2), strict=False)
    return take(layer, layer.input(), [slice(start, None if size == -1 else start + size) for start, size in spans])


@converts("STRIDED_SLICE")
def strided_slice(layer: Layer) -> Tensor:
    x, entries = layer.input(), list(zip(*map(layer.integers, (1, 2, 3)), strict=False))
    masks = {name: layer.option(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
    end_is_a_length = layer.option("offset")
    flags = [{name for name, mask in masks.items() if mask >> index & 1} for index in range(len(entries))]
    unnamed_axes = x.type.rank - sum(not each & {"ellipsis", "new_axis"} for each in flags)
    if unnamed_axes < 0 or sum("ellipsis" in each for each in flags) > 1 or any(step == 0 for *_, step in entries):
        raise InputError(f"Its indices do not fit {x.type}. Export the model again.")
    picks: list[slice] = []
    shape: list[int] = []
    for (begin, end, step), flag in zip(entries, flags, strict=True):
        if "ellipsis" in flag:
            shape += x.shape[len(picks) : len(picks) + unnamed_axes]
            picks += [_ALL] * unnamed_axes
        elif "new_axis" in flag:
            shape.append(1)
        elif "shrink_axis" in flag:
            begin = 0 if "begin" in flag else begin
            picks.append(slice(begin, begin + 1 or None))
        else:
            end += begin if end_is_a_length else 0
            picks.append(slice(None if "begin" in flag else begin, None if "end" in flag else end, step))
            shape.append(len(range(x.shape[len(picks) - 1])[picks[-1]]))
    return layer.reshape(take(layer, x, picks), (*shape, *x.shape[len(picks) :]))


@converts("REVERSE_V2")
def reverse(layer: Layer) -> Tensor:
    x = layer.input()
    axes = {checked_axis(axis, x.type.rank) for axis in layer.integers(1)}
    return take(layer, x, [slice(None, None, -1 if axis in axes else 1) for axis in range(x.type.rank)])


@converts("SPLIT", ignoring=["num_splits"])  # here and below, the number of outputs says it
def split(layer: Layer) -> list[Tensor]:
    x, count = layer.input(1), max(1, len(layer.operator.outputs))
    axis = checked_axis(layer.integer(0), x.type.rank)
    return _split(layer, x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V", ignoring=["num_splits"])
def split_v(layer: Layer) -> list[Tensor | None]:
    """Keras 2 leaves an empty part unread, in a GRU that resets first."""
    x, sizes = layer.input(), layer.integers(1)
    axis = checked_axis(layer.integer(2), x.type.rank)
    lengths = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    parts = iter(_split(layer, x, axis, list(filter(None, lengths))))
    return [next(parts) if length else None for length in lengths]


@converts("UNPACK", ignoring=["num"])
def unpack(layer: Layer) -> list[Tensor]:
    x = layer.input()
    axis = checked_axis(layer.option("axis"), x.type.rank)
    parts = _split(layer, x, axis, [1] * len(layer.operator.outputs))
    return [layer.reshape(part, x.shape[:axis] + x.shape[axis + 1 :]) for part in parts]


def take(layer: Layer, x: Tensor, picks: Sequence[slice]) -> Tensor:
    """`x[*picks]`, as in numpy."""
    if len(picks) > x.type.rank:
        raise InputError(f"Its indices do not fit {x.type}. Export the model again.")
    ranges = [range(length)[pick] for length, pick in zip(x.shape, [*picks, *[_ALL] * x.type.rank], strict=False)]
    if ranges == list(map(range, x.shape)):
        return x
    steps = tuple(each.step if len(each) > 1 else 1 for each in ranges)
    starts, shape = tuple(each.start for each in ranges), tuple(map(len, ranges))
    return layer.add(Slice(starts=starts, shape=shape, steps=() if set(steps) == {1} else steps), x)


def take_along(layer: Layer, x: Tensor, axis: int, pick: slice) -> Tensor:
    return take(layer, x, [*[_ALL] * axis, pick])


def _split(layer: Layer, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    if sum(sizes) != x.shape[axis]:
        raise InputError(f"Parts of {list(sizes)} do not add up to axis {axis} of {x.type}. Export the model again.")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [take_along(layer, x, axis, slice(start, end)) for start, end in edges]
