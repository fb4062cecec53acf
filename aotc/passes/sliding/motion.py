"""Follows sliding windows forwards through a graph, to find the rows that only move from one run to the next."""

from collections.abc import Mapping
from dataclasses import dataclass

from aotc.ir import Graph, Node, Reach, Reaches, Tensor
from aotc.ops.sliding import slides_in_place


@dataclass(frozen=True)
class Motion:
    """Rows run along `axis`. Where rows y and y + `hop` are both `steady`, y holds what y + `hop` held in the last run.

    The others are changed by padding at the window's edges. None is steady after a stride that does not divide the hop.
    """

    axis: int
    hop: int
    steady: range


class Motions:
    """Of the windows that slide, and of each tensor that is computed row by row from those alone."""

    def __init__(self, graph: Graph, hops: Mapping[Node, int] | None = None) -> None:
        """`hops` are to be assumed in place of some windows' own."""
        self.graph = graph
        self.windows = {
            node: op
            for node, op in slides_in_place(graph).items()
            if len(node.inputs) == 2 and node.inputs[1].shape[op.axis] == op.hop
        }
        self.of: dict[Tensor, Motion] = {}
        self.reaches: dict[Node, Reaches] = {}
        for node in graph.nodes:
            if op := self.windows.get(node):
                self.of[node.output] = Motion(
                    op.axis, (hops or {}).get(node, op.hop), range(node.output.shape[op.axis])
                )
            elif found := _follow(node, self.of):
                self.of[node.output], self.reaches[node] = found

    @property
    def reusable(self) -> set[Tensor]:
        """The tensors that have a row which the last run had too."""
        return {x for x, motion in self.of.items() if len(motion.steady) > motion.hop}


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def touching(reach: Reach, x: Tensor) -> range:
    """The rows that read enough besides padding."""
    beyond = reach.extent - reach.least_inside
    return _inside(reach, range(-beyond, x.shape[reach.axis] + beyond))


def _inside(reach: Reach, rows: range) -> range:
    """The rows that read only these."""
    first, last = rows.start - reach.start, rows.stop - reach.extent - reach.start
    return range(-(-first // reach.stride), last // reach.stride + 1)


def _follow(node: Node, motions: Mapping[Tensor, Motion]) -> tuple[Motion, Reaches] | None:
    varying = [x for x in node.inputs if not x.is_constant]
    if (
        len(node.outputs) != 1
        or node.output.type.scales.size > 1
        or not varying
        or any(x not in motions for x in varying)
    ):
        return None
    wanted, shape = [motions[x].axis if x in motions else None for x in node.inputs], node.output.shape
    for axis in sorted(range(len(shape)), key=lambda axis: -shape[axis]):
        reaches = node.op.reach_along(axis, *node.input_types)
        if reaches is None or [reach and reach.axis for reach in reaches] != wanted:
            continue
        steady, hops = range(shape[axis]), set[int]()
        for x, reach in zip(node.inputs, reaches, strict=True):
            if reach and not overlap(touching(reach, x), range(shape[axis])):
                return None
            if reach:
                steady = overlap(steady, _inside(reach, motions[x].steady))
                hops.add(0 if motions[x].hop % reach.stride else motions[x].hop // reach.stride)
        hop = hops.pop() if len(hops) == 1 else 0
        return Motion(axis, hop, steady if hop else range(0)), reaches
    return None
