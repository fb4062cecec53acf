"""Simplifies the steps from sound to features."""

import math

import numpy as np

from aotc.ir import DType, Graph, Node, Tensor
from aotc.ops.conversion import Cast
from aotc.ops.linear import Dense
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Concat, Pad, Slice, Transpose
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.reduction import Sum
from aotc.ops.signal.energy import Energy
from aotc.ops.signal.fft import Rfft
from aotc.ops.signal.filter_bank import FilterBank
from aotc.ops.signal.frames import MAX_RANK, frames_as_rows
from aotc.passes.reshapes import reshaped, unreshaped
from aotc.passes.rewrite import Rewriter, rewrite

_DENSEST_BANDS = 1 / 6  # as a share of their matrix. Beyond it, a tuned `dense` is faster on most cores.
_SQUARE, _ROOT = Unary(function=Function.SQUARE), Unary(function=Function.SQRT)
_SUM, _PRODUCT = Arithmetic(operation=Operation.ADD), Arithmetic(operation=Operation.MUL)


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


def find_energies(graph: Graph) -> Graph:
    """Makes one `energy` of the ways in which models add up the squares of a spectrum's two parts.

    A root of it that is squared again goes too. That moves it by a rounding, which is far within the transform's bound.
    """

    def find(rewriter: Rewriter, node: Node) -> Tensor | None:
        if len(node.outputs) > 1 or node.output.type.dtype is not DType.FLOAT32:
            return None
        if type(node.op) is Concat:  # as `torch.view_as_real` puts the parts back together
            is_stack = node.output.shape[-1] == len(node.inputs) and all(x.shape[-1] == 1 for x in node.inputs)
            found = _interleaved(rewriter, *node.inputs) if is_stack else None
        else:
            found = _energies(rewriter, pairs) if (pairs := _added_squares(rewriter, node)) else _power(rewriter, node)
        return found and reshaped(rewriter, found, node.output.shape)

    return rewrite(graph, find) if _has_float_spectra(graph) else graph


def find_filter_banks(graph: Graph) -> Graph:
    """Makes `filter_bank` of a product with a matrix that has one narrow band for each channel, as mel filters do."""

    def find(rewriter: Rewriter, node: Node) -> Tensor | None:
        op, name = node.op, node.outputs[0].name
        if type(op) is Dense and _are_bands(node.inputs[1]) and node.inputs[0].type.rank <= MAX_RANK:
            return rewriter.add(FilterBank(), *node.inputs, name=name)
        if op != MatMul() or not 2 <= (rank := node.inputs[1].type.rank) <= MAX_RANK:
            return None
        matrix, x = node.inputs
        if matrix.type.rank > rank or math.prod(matrix.shape[:-2]) > 1:
            return None
        weights, swap = reshaped(rewriter, matrix, matrix.shape[-2:]), (*range(rank - 2), rank - 1, rank - 2)
        if not _are_bands(weights):
            return None
        bands = rewriter.add(FilterBank(), rewriter.add(Transpose(permutation=swap), x), weights)
        return rewriter.add(Transpose(permutation=swap), bands, name=name)

    return rewrite(graph, find) if _has_float_spectra(graph) else graph


def _has_float_spectra(graph: Graph) -> bool:
    return any(type(node.op) is Rfft and node.output.type.dtype is DType.FLOAT32 for node in graph.nodes)


def _are_bands(weights: Tensor) -> bool:
    if weights.data is None or weights.type.dtype is not DType.FLOAT32:
        return False
    widths = (np.ptp(np.flatnonzero(each)) + 1 for each in weights.data if each.any())
    return bool(sum(widths) <= _DENSEST_BANDS * weights.type.elements)


def _source(rewriter: Rewriter, x: Tensor) -> Node | None:
    return rewriter.producers.get(unreshaped(rewriter, x))


def _squared(node: Node | None) -> Tensor | None:
    """What a node gives the square of."""
    if node and (node.op == _SQUARE or (node.op == _PRODUCT and node.inputs[0] is node.inputs[1])):
        return node.inputs[0]
    return None


def _added_squares(rewriter: Rewriter, node: Node) -> Tensor | None:
    """The tensor whose elements, two by two in their order, give the node's results as the sums of their squares."""
    if type(node.op) is Sum:
        x = node.inputs[0]
        is_of_pairs = x.shape[-1] == 2 and node.op.axes in ((-1,), (x.type.rank - 1,))
        return _squared(_source(rewriter, x)) if is_of_pairs else None
    if node.op != _SUM or any(x.shape != node.output.shape for x in node.inputs):
        return None
    first, second = (_squared(_source(rewriter, x)) for x in node.inputs)
    return first and second and (_interleaved(rewriter, first, second) or _interleaved(rewriter, second, first))


def _interleaved(rewriter: Rewriter, *parts: Tensor) -> Tensor | None:
    """The tensor whose elements these are slices of, each taking one in turn."""
    wholes = set()
    for start, part in enumerate(parts):
        if not ((cut := _source(rewriter, part)) and type(cut.op) is Slice):
            return None
        (whole,) = cut.inputs
        if not np.array_equal(cut.op.sources(whole.type), np.arange(start, whole.type.elements, len(parts))):
            return None
        wholes.add(unreshaped(rewriter, whole))
    return wholes.pop() if len(wholes) == 1 else None


def _energies(rewriter: Rewriter, pairs: Tensor) -> Tensor | None:
    *frames, values = unreshaped(rewriter, pairs).shape
    if values == 2 and frames:
        values *= frames.pop()
    if values % 2:
        return None
    spectra = reshaped(rewriter, pairs, frames_as_rows((*frames, values)))
    return rewriter.add(Energy(start=0, end=values // 2), spectra)


def _power(rewriter: Rewriter, node: Node) -> Tensor | None:
    """The energies of a transform, if the node squares their roots."""
    before = _source(rewriter, x) if (x := _squared(node)) else None
    energy = _source(rewriter, before.inputs[0]) if before and before.op == _ROOT else None
    transform = _source(rewriter, energy.inputs[0]) if energy and type(energy.op) is Energy else None
    while transform and type(transform.op) is Slice:
        transform = _source(rewriter, transform.inputs[0])
    return energy.output if energy and transform and type(transform.op) is Rfft else None


def _keeps_words(node: Node) -> bool:
    types = [each.type.dtype for each in (*node.inputs, *node.outputs)]
    return type(node.op) is Cast and all(each.is_integer and each.size == 4 for each in types)
