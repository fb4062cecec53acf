"""Finds the tensors that need no computing, because their bytes are simply part of another tensor's."""

import math
from typing import NamedTuple

from aotc.ir import Graph, Node, Tensor
from aotc.kernels.contract import is_one_of
from aotc.ops.movement import Concat, Reinterpret, Reshape, Slice
from aotc.ops.sliding import SlideWindow


class View(NamedTuple):
    root: Tensor  # the tensor that owns the bytes
    offset: int


class Views:
    def __init__(self, graph: Graph, *, is_body: bool = False) -> None:
        """The sources of a loop's body are rows or parts of other tensors, and only as aligned as their sizes ask."""
        self._parents: dict[Tensor, View] = {}
        self._sources, self._results = set(graph.sources), set(graph.results)
        self._packed = self._sources if is_body else set()
        self._states = {state.current for state in graph.states}
        self.computed_nodes = [
            node for node in graph.nodes if not (self._narrow(node) or self._join(node) or self._slide(node))
        ]

    def __getitem__(self, tensor: Tensor) -> View:
        offset = 0
        while parent := self._parents.get(tensor):
            tensor, offset = parent.root, offset + parent.offset
        return View(tensor, offset)

    def _slide(self, node: Node) -> bool:
        """A window slides where it is, in the state. The passes leave no other kind."""
        if is_one_of(node.op, SlideWindow):
            self._parents[node.output] = View(node.inputs[0], 0)
        return is_one_of(node.op, SlideWindow)

    def _narrow(self, node: Node) -> bool:
        """Makes a reshape or a slice a view of its input."""
        if not is_one_of(node.op, Reshape, Reinterpret, Slice):
            return False
        whole, part = node.inputs[0], node.outputs[0]
        start, (root, base) = node.op.contiguous_offset(whole.type), self[whole]
        if start is None:
            return False
        offset = start * whole.type.dtype.size
        # A result must outlast the changes to a state, and should not keep more bytes alive than its own.
        is_unfit_result = part in self._results and (root in self._states or part.type.nbytes < root.type.nbytes)
        alignment = math.gcd(base + offset, root.type.nbytes if root in self._packed else 0)
        if is_unfit_result or alignment % math.gcd(part.type.nbytes, 4):
            return False
        self._parents[part] = View(whole, offset)
        return True

    def _join(self, node: Node) -> bool:
        """Has the parts of a concatenation computed straight into it."""
        if not is_one_of(node.op, Concat) or math.prod(node.output.shape[: node.op.axis]) > 1:
            return False
        joined, offset = {}, 0
        for part in node.inputs:
            root = self[part].root
            is_movable = not root.is_constant and root not in self._sources and root.type.nbytes == part.type.nbytes
            # Views of the part rely on its being aligned as a buffer of its own would be.
            if not is_movable or root in joined or offset % math.gcd(part.type.nbytes, 4):
                return False
            joined[root] = View(node.output, offset)
            offset += part.type.nbytes
        if offset % 4 and any(root.type.nbytes % 4 == 0 for root in joined):
            return False  # the whole may in turn be placed at an address that suits only its own size
        self._parents |= joined
        return True
