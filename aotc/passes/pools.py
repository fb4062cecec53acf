"""Rearranges maximum pools, so that there is less to compute."""

import numpy as np

from aotc.ir import Graph, Node, Tensor
from aotc.ops.fused import unfuse
from aotc.ops.pool import MaxPool
from aotc.ops.table import tabulated_by_channel
from aotc.ops.window import Layout
from aotc.passes.rewrite import Rewriter, rewrite

_LEAST_SAVING = 2  # times fewer taps, to repay a second layer and its tensor
_MOST_CHANNELS = 4096  # each of which is tried on 256 values


def hoist_max_pools(graph: Graph) -> Graph:
    """Moves each before what keeps the order of every channel's values.

    Runs after fusion, which has taken the activations that cost nothing where they are.
    """

    def hoist(rewriter: Rewriter, node: Node) -> Tensor | None:
        if type(node.op) is not MaxPool or node.op.layout is not Layout.NHWC:
            return None
        before = rewriter.private_producer(node.inputs[0])
        if not before or node.output.type.elements >= before.output.type.elements or not (x := _rising_in(before)):
            return None
        pooled = rewriter.add(node.op, x, name=f"{x.name}_pooled")
        operands = [pooled if each is x else each for each in before.inputs]
        return rewriter.add(before.op, *operands, name=node.output.name, origins=before.origins)

    return rewrite(graph, hoist)


def separate_max_pools(graph: Graph) -> Graph:
    """Large windows that overlap share the maxima of their columns."""

    def separate(rewriter: Rewriter, node: Node) -> Tensor | None:
        if type(op := node.op) is not MaxPool or op.layout is not Layout.NHWC or len(op.size) != 2:
            return None
        (x,), y, window = node.inputs, node.output, op.window
        (height, width), (down, across), (above, beside) = window.size, window.strides, window.padding
        taps_apart = x.shape[2] * height + y.shape[2] * width  # for a row of the output
        if not x.type.dtype.is_integer or y.shape[2] * height * width < _LEAST_SAVING * taps_apart:
            return None
        of_columns = MaxPool(size=(height, 1), strides=(down, 1), padding=(above, (0, 0)))
        of_rows = MaxPool(size=(1, width), strides=(1, across), padding=((0, 0), beside))
        return rewriter.add(of_rows, rewriter.add(of_columns, x, name=f"{y.name}_columns"), name=y.name)

    return rewrite(graph, separate)


def _rising_in(node: Node) -> Tensor | None:
    """The node's one computed operand, if each channel's result never falls as it rises."""
    computed, constants = ([x for x in node.inputs if x.is_constant == kind] for kind in (False, True))
    are_by_channel = all(x.type.elements == np.prod(x.shape[-1:]) <= _MOST_CHANNELS for x in constants)
    if len(set(computed)) != 1 or not are_by_channel or not node.output.type.dtype.is_integer:
        return None
    results = tabulated_by_channel(unfuse(node), computed[0])
    return computed[0] if results is not None and (results[1:] >= results[:-1]).all() else None
