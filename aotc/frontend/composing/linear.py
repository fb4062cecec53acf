"""Convolutions of NCHW images, matrix products, and einsum as transposes around one."""

import math
import re
from collections.abc import Sequence

from aotc.errors import InputError
from aotc.frontend.composing.composer import Composer
from aotc.frontend.composing.movement import transposed
from aotc.ir import Tensor
from aotc.ops.linear import Conv1D, Conv2D
from aotc.ops.matmul import MatMul
from aotc.ops.reduction import Sum
from aotc.ops.tail import BiasAdd
from aotc.ops.window import Layout, Window

_ELLIPSIS = "01234567"  # stand for its axes, counted from the last


def convolved(layer: Composer, x: Tensor, weights: Tensor, window: Window, groups: int) -> Tensor:
    if x.type.rank not in (3, 4):
        raise InputError("Only convolutions over one or two spatial axes are supported.")
    if groups * weights.shape[1] != x.shape[1]:
        raise InputError(f"Its weights do not fit an input of {x.shape[1]} channels. Check --input-shape.")
    kind = Conv1D if x.type.rank == 3 else Conv2D
    op = kind(strides=window.strides, dilations=window.dilations, padding=window.padding, layout=Layout.NCHW)
    return layer.add(op, x, weights)


def filters_first(layer: Composer, weights: Tensor, groups: int) -> Tensor:
    """From a transposed convolution's `[channels, filters in a group, ...]`."""
    channels, filters, *size = weights.shape
    if groups < 1 or channels % groups:
        raise InputError(f"Its {channels} channels do not divide into {groups} groups. Export the model again.")
    by_group = layer.reshape(weights, (groups, -1, filters, *size))
    swapped = transposed(layer, by_group, (0, 2, 1, *range(3, by_group.type.rank)))
    return layer.reshape(swapped, (groups * filters, -1, *size))


def with_bias(layer: Composer, x: Tensor, bias: Tensor | None) -> Tensor:
    return layer.add(BiasAdd(axis=1), x, layer.reshape(bias, (-1,))) if bias else x


def matrix_product(layer: Composer, a: Tensor, b: Tensor) -> Tensor:
    """A vector on the left is a row, and one on the right a column."""
    left, right = (layer.reshape(x, shape) if x.type.rank == 1 else x for x, shape in ((a, (1, -1)), (b, (-1, 1))))
    product = layer.add(MatMul(), left, right)
    return layer.reshape(product, product.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:])


def einsum(layer: Composer, equation: str, operands: Sequence[Tensor]) -> Tensor:
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = [
        term.replace("...", _ELLIPSIS[: len(x.shape) + 3 - len(term)][::-1])
        for term, x in zip(left.split(","), operands, strict=True)
    ]
    sizes = {
        (letter, size)
        for term, x in zip(terms, operands, strict=True)
        for letter, size in zip(term, x.shape, strict=True)
    }
    lengths = dict(sizes)
    if len(terms) > 2 or len(lengths) < len(sizes) or any(len(set(term)) < len(term) for term in terms):
        raise InputError("Diagonals, broadcasting and more than two operands are not supported. Use matmul instead.")
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in re.findall("[A-Za-z]", left) if left.count(letter) == 1))
    output = output.replace("...", "".join(digit for digit in _ELLIPSIS[::-1] if digit in lengths))

    def arranged(x: Tensor, term: str, *groups: str) -> Tensor:
        """With the axes in the order of the groups, and each group as one axis."""
        order = tuple(map(term.index, "".join(groups)))
        return layer.reshape(
            transposed(layer, x, order), tuple(math.prod(map(lengths.__getitem__, each)) for each in groups)
        )

    x, term = operands[0], terms[0]
    if operands[1:]:
        batch, depth = ("".join(a for a in term if a in terms[1] and (a in output) == kept) for kept in (True, False))
        rows, columns = ("".join(a for a in each if a not in batch + depth) for each in terms)
        a, b = arranged(x, term, *batch, rows, depth), arranged(operands[1], terms[1], *batch, depth, columns)
        term = batch + rows + columns
        x = layer.reshape(matrix_product(layer, a, b), tuple(map(lengths.__getitem__, term)))
    if summed := [axis for axis, letter in enumerate(term) if letter not in output]:
        x = layer.add(Sum(axes=tuple(summed)), x)
    return arranged(x, "".join(letter for letter in term if letter in output), *output)
