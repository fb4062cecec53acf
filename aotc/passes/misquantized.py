"""Finds the layers that a converter gave inconsistent scales."""

import numpy as np

from aotc.ir import Graph, Node
from aotc.ops.movement import Reinterpret

_HARMLESS_STEPS = 1.5


def describe_misquantized_layers(graph: Graph) -> list[str]:
    """A note on each layer that copies stored values to a tensor in which they mean something else."""
    copying = [node for node in graph.walk() if node.op.carries_stored_values]
    touched = {(node.origins, tensor) for node in copying for tensor in (*node.inputs, *node.outputs)}
    return [
        f"Warning: the converter misquantized {node.label!r}. It copies values between tensors with different scales, "
        f"so they end up as much as {steps:.0f} steps wrong, here as in every runtime. Check the model's accuracy."
        for node in graph.walk()
        if type(node.op) is Reinterpret
        and any((node.origins, tensor) in touched for tensor in (*node.inputs, *node.outputs))
        and (steps := _error_in_steps(node)) > _HARMLESS_STEPS
    ]


def _error_in_steps(node: Node) -> float:
    old, new = node.inputs[0].type, node.output.type
    if old.quant is None:
        return 0
    ends = np.array(old.dtype.limits, float)
    return float(np.abs((ends - old.zero_point) * old.scale / new.scale - (ends - new.zero_point)).max())
