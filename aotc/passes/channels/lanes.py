"""Lanes: sets of channels, across tensors, that can only be removed or repeated together.

A filter starts a lane. It runs on through every operator that treats channels separately, and meets other lanes where
tensors are added. It ends at the filters that read it.
"""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from aotc.ir import Array, Graph, Node, Tensor
from aotc.ops.movement import Concat, Reshape
from aotc.ops.resample import Resize
from aotc.ops.window import Layout
from aotc.passes.channels.constant import has_constant_filters


class Role(Enum):
    MIXES = auto()  # each filter reads all channels
    DEPTHWISE = auto()
    SEPARATE = auto()  # output channel c comes from channel c of each operand that has as many
    JOINS = auto()  # concatenates channels
    FLATTENS = auto()  # a reshape whose last axis holds one or more whole pixels
    OPAQUE = auto()


def channels(tensor: Tensor) -> int:
    return tensor.shape[-1] if tensor.shape else 1


def role_of(node: Node) -> Role:
    op, outputs = node.op, node.outputs
    if not node.inputs or len(outputs) != 1 or not node.inputs[0].shape or not node.output.shape:
        return Role.OPAQUE
    x = node.inputs[0]
    if has_constant_filters(node):
        depth = channels(node.inputs[1])
        return Role.MIXES if depth == channels(x) else Role.DEPTHWISE if depth == 1 else Role.OPAQUE
    if type(op) is Reshape:
        return Role.FLATTENS if channels(node.output) % channels(x) == 0 else Role.OPAQUE
    if type(op) is Concat:
        return Role.JOINS if op.axis % x.type.rank == x.type.rank - 1 else Role.SEPARATE
    return Role.SEPARATE if _keeps_channels_apart(node) else Role.OPAQUE


def _keeps_channels_apart(node: Node) -> bool:
    if type(node.op) is Resize:
        return node.op.layout is Layout.NHWC
    has_channel_scales = node.op.elementwise and node.output.type.scales.size > 1
    return node.op.separates_channels(*node.input_types) and not has_channel_scales


class Lanes:
    """`copies[lane]` is how often a lane is to be kept: 0 to remove it, or more than 1 to pad with it."""

    def __init__(self, graph: Graph, stages: Sequence[Node], multiple: int) -> None:
        self._parents: list[int] = []
        self._members: dict[Tensor, Array] = {}
        self.roles = {stage: role_of(stage) for stage in stages}
        fixed, flattened = [*graph.sources, *graph.results], list[Tensor]()
        for stage, role in self.roles.items():
            self._connect(stage, role)
            fixed += [*stage.inputs, *stage.outputs] if role is Role.OPAQUE else []
            flattened += (
                stage.inputs if role is Role.FLATTENS and channels(stage.output) > channels(stage.inputs[0]) else []
            )
        for tensor in fixed:
            self._members_of(tensor)
        self._lane = np.array([self._root(member) for member in range(len(self._parents))], np.int64)
        is_fixed = self._marked(fixed)
        mixers = [stage for stage, role in self.roles.items() if role is Role.MIXES]
        self.copies = self._live(is_fixed, mixers).astype(np.int64)
        is_flattened = self._marked(flattened)
        for mixer in mixers:
            self._pad(self[mixer.output], multiple, is_fixed, is_flattened)

    def __getitem__(self, tensor: Tensor) -> Array:
        """The lane of each channel."""
        return np.asarray(self._lane[self._members[tensor]])

    @property
    def changes_nothing(self) -> bool:
        return bool((self.copies[self._lane] == 1).all())

    def kept(self, tensor: Tensor) -> Array:
        """For each of the tensor's new channels, the old one that it is."""
        return np.repeat(np.arange(channels(tensor)), self.copies[self[tensor]])

    def _connect(self, stage: Node, role: Role) -> None:
        if role is Role.OPAQUE:
            return
        x, count = stage.inputs[0], channels(stage.output)
        if role is Role.MIXES:
            self._members_of(x)
            self._members_of(stage.output)
        elif role is Role.DEPTHWISE:
            self._members[stage.output] = np.repeat(self._members_of(x), count // channels(x))
        elif role is Role.FLATTENS:
            self._members[stage.output] = np.tile(self._members_of(x), count // channels(x))
        elif role is Role.JOINS:
            self._members[stage.output] = np.concatenate([self._members_of(part) for part in stage.inputs])
        else:
            first, *others = [each for each in stage.inputs if channels(each) == count and not each.is_constant] or [
                stage.output
            ]
            self._members[stage.output] = self._members_of(first)
            for other in others:
                for a, b in zip(self._members_of(first).tolist(), self._members_of(other).tolist(), strict=True):
                    self._parents[self._root(a)] = self._root(b)

    def _members_of(self, tensor: Tensor) -> Array:
        if tensor not in self._members:
            start = len(self._parents)
            self._parents += range(start, start + channels(tensor))
            self._members[tensor] = np.arange(start, len(self._parents))
        return self._members[tensor]

    def _root(self, member: int) -> int:
        while self._parents[member] != member:
            self._parents[member] = self._parents[self._parents[member]]
            member = self._parents[member]
        return member

    def _marked(self, tensors: Sequence[Tensor]) -> Array:
        marks = np.zeros(len(self._lane), bool)
        for tensor in tensors:
            marks[self[tensor]] = True
        return marks

    def _live(self, is_fixed: Array, mixers: Sequence[Node]) -> Array:
        """A lane lives if a live filter has a weight on it. No tensor may be left without channels."""
        is_live, count = is_fixed.copy(), -1
        reads = [_reads(mixer.inputs[1]) for mixer in mixers]
        while count != (count := int(is_live.sum())):
            for mixer, read in zip(reversed(mixers), reversed(reads), strict=True):
                is_live[self[mixer.inputs[0]][read[is_live[self[mixer.output]]].any(axis=0)]] = True
            if count == is_live.sum():
                for lanes in map(self.__getitem__, self._members):
                    is_live[lanes[0]] |= not is_live[lanes].any()
        return is_live

    def _pad(self, lanes: Array, multiple: int, is_fixed: Array, is_flattened: Array) -> None:
        """Repeats a live filter, which suits any shortcut that the layer already allows. Nothing reads the repeats."""
        count = int(self.copies[lanes].sum())
        missing, free = -count % multiple, lanes[(self.copies[lanes] > 0) & ~is_fixed[lanes]]
        # Beyond the model's own width, padding must not double the work, or multiply a dense layer's weights.
        is_cheap = count + missing <= len(lanes) or (missing < count and not is_flattened[lanes].any())
        if missing and len(free) and is_cheap and (lanes == free[-1]).sum() == 1:
            self.copies[free[-1]] += missing


def _reads(weights: Tensor) -> Array:
    """Whether each filter has a weight on each input channel."""
    is_nonzero = weights.value.data != weights.type.zero_points
    return np.asarray(is_nonzero.reshape(len(is_nonzero), -1, channels(weights)).any(axis=1))
