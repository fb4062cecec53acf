"""Which rows of which tensors a kernel touches for each row that it is asked for."""

from collections.abc import Sequence

from aotc.ir import RowSpans, Tensor, row_count
from aotc.kernels.contract import Kernel, Traversal
from aotc.ops.loop import Loop

TensorSpans = list[tuple[Tensor, RowSpans]]


def row_bytes(tensor: Tensor) -> int:
    return tensor.type.nbytes // row_count(tensor.shape)


def traversal(kernel: Kernel) -> Traversal:
    lacks_row_rule = kernel.traversal is Traversal.OUTPUT_ROWS and kernel.rows_needed is None
    return Traversal.WHOLE if lacks_row_rule else kernel.traversal


def traversed_rows(kernel: Kernel) -> int:
    node = kernel.job.node
    if type(node.op) is Loop:
        return node.op.steps
    return row_count((node.inputs if kernel.traversal is Traversal.INPUT_ROWS else node.outputs)[0].shape)


def reads_and_writes(kernel: Kernel) -> tuple[TensorSpans, TensorSpans]:
    node, rows = kernel.job.node, traversed_rows(kernel)
    match traversal(kernel):
        case Traversal.WHOLE:
            return whole(node.inputs, 1), whole(node.outputs, 1)
        case Traversal.INPUT_ROWS:
            return [(node.inputs[0], RowSpans.same(rows)), *whole(node.inputs[1:], rows)], whole(node.outputs, rows)
        case Traversal.STEPS:
            loop = kernel.job.sole_op(Loop)
            return _stepped(node.inputs, loop.sliced, rows), _stepped(
                node.outputs, len(loop.body_outputs.stacked), rows
            )
        case Traversal.OUTPUT_ROWS:
            written = [(tensor, RowSpans.same(rows)) for tensor in node.outputs]
            return list(zip(node.inputs, kernel.rows_needed or (), strict=True)), written


def held_bytes(kernel: Kernel) -> int:
    """Its scratch, the rows that must be in RAM together however small its bands are, and those of a block."""
    held = [(tensor, spans) for side in reads_and_writes(kernel) for tensor, spans in side if not tensor.is_constant]
    rows = sum(int((spans.end - spans.first).max()) * row_bytes(each) for each, spans in held)
    return kernel.scratch_bytes + rows + kernel.block_bytes


def whole(tensors: Sequence[Tensor], rows: int) -> TensorSpans:
    return [(tensor, RowSpans.every(rows, row_count(tensor.shape))) for tensor in tensors]


def _stepped(tensors: Sequence[Tensor], sequences: int, steps: int) -> TensorSpans:
    return [*((tensor, RowSpans.same(steps)) for tensor in tensors[:sequences]), *whole(tensors[sequences:], steps)]
