"""Moves a maximum pool before what keeps the order of each channel's values, so that there are fewer to compute."""

import numpy as np

from aotc.ir import Graph, Node, Tensor
from aotc.ops.fused import unfuse
from aotc.ops.pool import MaxPool
from aotc.ops.table import tabulated_by_channel
from aotc.ops.window import Layout
from aotc.passes.rewrite import Rewriter, rewrite

_MOST_CHANNELS = 4096  # each of which is tried on 256 values


def hoist_max_pools(graph: Graph) -> Graph:
    """Runs after fusion, which has taken the activations that cost nothing where they are."""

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


def _rising_in(node: Node) -> Tensor | None:
    """The node's one computed operand, if each channel's result never falls as it rises."""
    computed, constants = ([x for x in node.inputs if x.is_constant == kind] for kind in (False, True))
    are_by_channel = all(x.type.elements == np.prod(x.shape[-1:]) <= _MOST_CHANNELS for x in constants)
    if len(set(computed)) != 1 or not are_by_channel or not node.output.type.dtype.is_integer:
        return None
    results = tabulated_by_channel(unfuse(node), computed[0])
    return computed[0] if results is not None and (results[1:] >= results[:-1]).all() else None
