"""Makes each row of a narrow image one pixel, such as the three axes of a motion sensor."""

from aotc.ir import Graph, Node, Tensor
from aotc.ops.abreast import abreast, plain_convolution
from aotc.ops.linear import Conv2D
from aotc.passes.reshapes import reshaped
from aotc.passes.rewrite import Rewriter, rewrite

_MOST_WEIGHTS = 768  # of the new filters


def fold_narrow_images(graph: Graph) -> Graph:
    """A convolution whose window is as wide as its image gets a filter for each output of a row. Runs after fusion.

    The new filters have no more taps than the old had with their padding.
    """

    def fold(rewriter: Rewriter, node: Node) -> Tensor | None:
        if type(conv := plain_convolution(node)) is not Conv2D or not _is_narrow(node):
            return None
        x = node.inputs[0]
        folded = abreast(node, conv, inputs=x.shape[2], outputs=node.output.shape[2])
        rows = {folded.inputs[0]: reshaped(rewriter, x, folded.inputs[0].shape)}
        return reshaped(rewriter, rewriter.append(folded.reading(rows)).output, node.output.shape)

    return rewrite(graph, fold)


def _is_narrow(node: Node) -> bool:
    (x, weights), pixels = node.inputs[:2], node.output.shape[2]
    filters, height, width, depth = weights.shape
    is_small = pixels * filters * height * x.shape[2] * depth <= _MOST_WEIGHTS
    return 1 < x.shape[2] <= width and x.shape[1] > 1 and is_small
