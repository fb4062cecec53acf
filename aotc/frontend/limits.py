"""Limits on a model, far above what any microcontroller holds. docs/limits.md lists them.

They are checked before anything is allocated, so that a damaged file cannot exhaust memory or time.
"""

from aotc.errors import InputError
from aotc.ir import Graph, row_count
from aotc.ops.loop import Loop

MAX_FILE_BYTES = 256 << 20
MAX_NODES = 50_000
MAX_RECORDS = 250_000  # in a file, whatever becomes of them
MAX_COMPUTED_ELEMENTS = 1 << 24  # in one tensor that is not a stored constant
MAX_SWEPT_ELEMENTS = 1 << 26  # under one layer's windows, padding and gaps included
MAX_TOTAL_ELEMENTS = 1 << 28
MAX_ROWS = 1 << 19  # ten seconds of sound at 48 kHz
MAX_TOTAL_ROWS = 1 << 22
MAX_MULTIPLICATIONS = 10**11
MAX_LOOP_DEPTH = 4
MAX_LOOPED_OPERATIONS = 1 << 22  # those in the bodies of loops, times their steps


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"The model has {count:,} {what}, over the limit of {limit:,}. "
            "If it is not damaged, make it smaller: it fits no microcontroller."
        )


def check_operation_count(count: int) -> None:
    """Frontends call it before they read the operations, which takes far longer than counting them."""
    check_count("operations", count, MAX_NODES)


def _operations_run(graph: Graph) -> int:
    loops = (node.op for node in graph.nodes if type(node.op) is Loop)
    return max(1, len(graph.nodes)) + sum(loop.steps * _operations_run(loop.body) for loop in loops)


def check_limits(graph: Graph, depth: int = 0) -> None:
    check_count("loops inside one another", depth, MAX_LOOP_DEPTH)
    for body in (body for node in graph.nodes for body in node.op.bodies):
        check_limits(body, depth + 1)
    check_operation_count(sum(1 for _ in graph.walk()))
    check_count("operations in the steps of its loops", _operations_run(graph), MAX_LOOPED_OPERATIONS)
    tensors = [*graph.sources, *(tensor for node in graph.nodes for tensor in node.outputs)]
    for tensor in tensors:
        check_count(f"elements in the tensor {tensor.name!r}", tensor.type.elements, MAX_COMPUTED_ELEMENTS)
        check_count(f"rows in the tensor {tensor.name!r}", row_count(tensor.shape), MAX_ROWS)
    check_count("elements in all its tensors", sum(tensor.type.elements for tensor in tensors), MAX_TOTAL_ELEMENTS)
    check_count("rows in all its tensors", sum(row_count(tensor.shape) for tensor in tensors), MAX_TOTAL_ROWS)
    check_count("multiplications", graph.multiplications, MAX_MULTIPLICATIONS)
    for node in graph.nodes:
        # A few bytes of strides, dilations or padding can stand for a huge image that is neither input nor output.
        swept = node.op.swept_elements(*node.input_types)
        check_count(f"elements under the windows of {node.label!r}", swept, MAX_SWEPT_ELEMENTS)
