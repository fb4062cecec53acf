"""Finds the regular movements that exporters spell as gathers, whose indices can outweigh a whole model."""

import math

import numpy as np

from aotc.ir import Array, Graph, Node, Tensor
from aotc.ops.indexing import Gather, Mirror, MirrorPad
from aotc.ops.movement import Slice
from aotc.ops.signal.framing import Frame
from aotc.passes.reshapes import reshaped
from aotc.passes.rewrite import Rewriter, rewrite


def simplify_gathers(graph: Graph) -> Graph:
    """Overlapping runs become `frame`, and a sequence with its ends reflected becomes `mirror_pad`."""

    def simplify(rewriter: Rewriter, node: Node) -> Tensor | None:
        if type(node.op) is not Gather or (indices := node.inputs[1].data) is None:
            return None
        x, axis = node.inputs[0], node.op.axis % node.inputs[0].type.rank
        if x.is_constant or x.type.scales.size > 1 or indices.min() < 0 or indices.max() >= x.shape[axis]:
            return None
        if indices.ndim == 1:
            return _as_reflection(rewriter, x, axis, indices)
        frames = _as_frames(rewriter, x, axis, indices) if indices.ndim == 2 else None
        return frames and reshaped(rewriter, frames, node.output.shape)

    return rewrite(graph, simplify)


def _as_reflection(rewriter: Rewriter, x: Tensor, axis: int, indices: Array) -> Tensor | None:
    length, before = x.shape[axis], int(indices[0])
    after = len(indices) - length - before
    if not 0 <= after < length or (indices != np.pad(np.arange(length), (before, after), "reflect")).any():
        return None
    padding = tuple((before, after) if each == axis else (0, 0) for each in range(x.type.rank))
    return rewriter.add(MirrorPad(padding=padding, mode=Mirror.REFLECT), x) if before or after else x


def _as_frames(rewriter: Rewriter, x: Tensor, axis: int, indices: Array) -> Tensor | None:
    """The axes after the gathered one count as part of each sample."""
    (count, length), start, inner = indices.shape, int(indices[0, 0]), math.prod(x.shape[axis + 1 :])
    step = int(indices[1, 0]) - start if count > 1 else length
    if step <= 0 or (indices != start + np.add.outer(step * np.arange(count), np.arange(length))).any():
        return None
    stream = reshaped(rewriter, x, (*x.shape[:axis], x.shape[axis] * inner))
    if start or x.shape[axis] >= count * step + length:
        used = (*x.shape[:axis], ((count - 1) * step + length) * inner)
        stream = rewriter.add(Slice(starts=(*[0] * axis, start * inner), shape=used), stream)
    return rewriter.add(Frame(length=length * inner, step=step * inner), stream)
