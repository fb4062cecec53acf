"""Layers whose weights a kernel cannot read where they are stored, and which first fetch them into the arena."""

from collections.abc import Mapping
from typing import NamedTuple

from aotc.ir import Node
from aotc.kernels.code import content_key
from aotc.kernels.contract import Kernel
from aotc.kernels.footprints import arrays_of
from aotc.plan import ARENA_ALIGNMENT


class Share(NamedTuple):
    """The arrays among a kernel's parameters, as they lie in the arena."""

    offsets: Mapping[str, int]  # by their contents
    nbytes: int


def weight_bytes(node: Node) -> int:
    """Of the constant matrices and filters that it multiplies by, as the graph holds them."""
    if node.op.bodies or not node.multiplications:
        return 0
    return sum(each.type.nbytes for each in node.inputs if each.is_constant and each.type.rank > 1)


def share_of(kernel: Kernel) -> Share:
    offsets, end = dict[str, int](), 0
    for _, data in arrays_of(kernel.emitted.parameters) if weight_bytes(kernel.job.node) else ():
        if (key := content_key(data)) not in offsets:
            offsets[key], end = end, end + data.nbytes + -data.nbytes % ARENA_ALIGNMENT
    return Share(offsets, end)
