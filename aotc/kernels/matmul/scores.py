"""Finds the layers between attention's two products, whose tensors grow with the square of the tokens."""

from collections.abc import Iterable

from aotc.ir import Node, Tensor
from aotc.kernels.contract import is_one_of
from aotc.kernels.matmul.product import OPERATORS
from aotc.ops.fused import unfuse

_FEWEST_SCORES = 256  # that are worth the calls that it takes to go by rows


def score_layers(nodes: Iterable[Node]) -> set[Node]:
    """Those that take a product's result further, vector by vector. They must not ask for their tensors whole."""
    scores, found = set[Tensor](), set[Node]()
    for node in nodes:
        stages = unfuse(node)
        if is_one_of(stages[0].op, *OPERATORS):
            scores.update(y for y in node.outputs if y.type.elements >= _FEWEST_SCORES)
        elif not scores.isdisjoint(node.inputs) and all(each.op.along_last_axis(*each.input_types) for each in stages):
            scores.update(node.outputs)
            found.add(node)
    return found
