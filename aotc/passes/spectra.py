"""Simplifies the steps from sound to features."""

import numpy as np

from aotc.ir import Graph, Node, Tensor
from aotc.ops.conversion import Cast
from aotc.ops.movement import Concat, Pad, Slice
from aotc.ops.signal.energy import Energy
from aotc.ops.signal.fft import Rfft
from aotc.passes.reshapes import reshaped, unreshaped
from aotc.passes.rewrite import Rewriter, rewrite


def drop_energy_masks(graph: Graph) -> Graph:
    """Drops the zeroing of bins that `energy` leaves at zero anyway.

    TFLite Micro does not write those, so a model cuts the others out and joins zeros to them, by way of int32.
    """

    def unmask(rewriter: Rewriter, node: Node) -> Tensor | None:
        def before_casts(x: Tensor) -> tuple[Tensor, Node | None]:
            while (producer := rewriter.producers.get(x)) and _keeps_words(producer):
                x = producer.inputs[0]
            return x, producer

        if type(node.op) is not Concat and not _keeps_words(node):
            return None
        joined, join = before_casts(node.inputs[0]) if type(node.op) is Cast else (node.output, node)
        if not (join and type(join.op) is Concat and join.op.axis in (-1, joined.type.rank - 1)):
            return None
        computed = [index for index, part in enumerate(join.inputs) if part.data is None or np.any(part.data)]
        cut = before_casts(join.inputs[computed[0]])[1] if len(computed) == 1 else None
        if not (cut and type(cut.op) is Slice):
            return None
        energies, source = before_casts(cut.inputs[0])
        if not (source and type(source.op) is Energy and energies.type == node.output.type):
            return None
        start, (*frames, bins) = sum(part.shape[-1] for part in join.inputs[: computed[0]]), cut.op.indices
        stays_in_place = (bins.start, bins.step) == (start, 1) and frames == list(map(range, energies.shape[:-1]))
        return energies if stays_in_place and start <= source.op.start and source.op.end <= bins.stop else None

    return rewrite(graph, unmask) if any(type(node.op) is Energy for node in graph.nodes) else graph


def drop_frame_padding(graph: Graph) -> Graph:
    """Has a transform fill its own frames with zeros, which takes neither time nor RAM."""

    def absorb(rewriter: Rewriter, node: Node) -> Tensor | None:
        pad = rewriter.producers.get(unreshaped(rewriter, node.inputs[0])) if type(node.op) is Rfft else None
        if not (pad and type(pad.op) is Pad and pad.output.shape[-1:] == node.inputs[0].shape[-1:]):
            return None
        (x,), (*others, (before, _)) = pad.inputs, pad.op.padding
        if before or any(map(any, others)) or pad.op.fill(x.type):
            return None
        frames = reshaped(rewriter, x, (*node.inputs[0].shape[:-1], x.shape[-1]))
        return rewriter.add(node.op, frames, name=node.output.name, origins=(*pad.origins, *node.origins))

    return rewrite(graph, absorb)


def _keeps_words(node: Node) -> bool:
    types = [each.type.dtype for each in (*node.inputs, *node.outputs)]
    return type(node.op) is Cast and all(each.is_integer and each.size == 4 for each in types)
