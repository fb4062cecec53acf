"""Einsum, as transposes around a matrix product."""

import math
import re
from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.frontend.onnx.converters.movement import transposed
from aotc.frontend.onnx.layer import Layer, converts
from aotc.ir import Tensor

_ELLIPSIS = "01234567"  # stand for its axes, counted from the last


@converts("Einsum")
def einsum(layer: Layer) -> Tensor:
    equation, operands = (
        layer.attribute("equation", "").replace(" ", ""),
        list(map(layer.floats, range(len(layer.operands)))),
    )
    left, arrow, output = equation.partition("->")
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
        x = layer.reshape(layer.standing_for("MatMul", a, b), tuple(map(lengths.__getitem__, term)))
    if summed := [axis for axis, letter in enumerate(term) if letter not in output]:
        x = replace(layer, attributes={"keepdims": 0}).standing_for("ReduceSum", x, np.array(summed))
    return arranged(x, "".join(letter for letter in term if letter in output), *output)
