"""A window on a stream, which moves on with every run."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, Graph, Node, TensorType, Value, requires
from aotc.ops.movement import Movement
from aotc.ops.rearrangement import with_item


@dataclass(frozen=True, kw_only=True)
class SlideWindow(Movement):
    """Moves a window on by `hop` indices along `axis`: the first ones drop out, and the rest move up.

    `newest` then takes the last places, of which it fills at least `hop`. Any `oldest` takes the first ones. Where the
    window is a state and the result is its next value, it changes in place, and may be kept as a ring.
    """

    name = "slide"
    means_real_numbers = False
    hop: int
    axis: int = 1

    @requires("The operands have the same type and quantization, and the same shape apart from `axis`.")
    def _parts_agree(self, window: TensorType, *parts: TensorType) -> bool:
        if not all(0 <= self.axis < each.rank for each in (window, *parts)):
            return False
        return len({each.with_shape(with_item(each.shape, self.axis, 1)) for each in (window, *parts)}) == 1

    @requires("The hop is from 1 to the length of `newest`, which fits in the window together with `oldest`.")
    def _parts_fit(self, window: TensorType, *parts: TensorType) -> bool:
        lengths = [each.shape[self.axis] for each in parts]
        return 1 <= self.hop <= lengths[0] and sum(lengths) <= window.shape[self.axis]

    def infer(self, window: TensorType, newest: TensorType, oldest: TensorType | None = None) -> TensorType:
        return window

    def evaluate(self, window: Value, newest: Value, oldest: Value | None = None) -> Array:
        kept = self.kept(window.type, newest.type, oldest.type if oldest else None)
        parts = window.data.take(np.arange(kept.start, kept.stop), self.axis), newest.data
        return np.concatenate([oldest.data, *parts] if oldest else parts, self.axis)

    def kept(self, window: TensorType, newest: TensorType, oldest: TensorType | None = None) -> range:
        """The indices of the old window that are in the new one."""
        first, end = oldest.shape[self.axis] if oldest else 0, window.shape[self.axis] - newest.shape[self.axis]
        return range(first + self.hop, end + self.hop)


def slides_in_place(graph: Graph) -> dict[Node, SlideWindow]:
    """The nodes that alone read a state, and give its next value."""
    nexts = {state.current: state.next for state in graph.states}
    return {
        node: node.op
        for node in graph.nodes
        if type(node.op) is SlideWindow and nexts.get(node.inputs[0]) is node.output and graph.uses[node.inputs[0]] == 1
    }


def stream_axis(graph: Graph) -> int | None:
    """Along which the first input is the newest part of a window, if it is."""
    slides = slides_in_place(graph).items()
    return next((op.axis for node, op in slides if node.inputs[1:2] == graph.inputs[:1]), None)


def runs_to_fill(graph: Graph) -> int:
    """After so many, no window holds anything from the reset."""
    return max((-(-node.output.shape[op.axis] // op.hop) for node, op in slides_in_place(graph).items()), default=0)
