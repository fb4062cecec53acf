"""Computes a small tensor of short rows as if it were one long row.

A kernel spends tens of cycles on finding each row and calling its tile, which is more than a few channels take. This
saves them for any kernel, at the price of holding its tensors whole.
"""

from dataclasses import replace
from pathlib import Path
from types import NoneType

from aotc.ir import Node, Shape, Tensor, row_count
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, Traversal
from aotc.kernels.reshaped import Reshaped
from aotc.ops.fused import fuse
from aotc.ops.ranges import Ranges
from aotc.ops.reduction import Reduction

_LONGEST_ROW = 128  # in elements, beyond which there is little to save
MOST_BYTES = 8 << 10  # of a tensor


def as_one_row(job: Job) -> Job | None:
    """The same node, with the shapes that `Op.along_one_row` means. None if it has no use for that."""
    folds_rows = isinstance(job.stages[0].op, Reduction) and row_count(job.node.output.shape) == 1
    traversed = (job.node.inputs if folds_rows else job.node.outputs)[0]
    if len(job.node.outputs) != 1 or not _has_short_rows(job.node, traversed):
        return None
    rank, ranges = traversed.type.rank, Ranges()
    is_image = rank == 4 and job.stages[0].op.slides_window
    twins: dict[Tensor, Tensor] = {}

    def joined(shape: Shape) -> Shape:
        return (shape[0], 1, shape[1] * shape[2], shape[3]) if is_image else (shape[0], 1, *shape[1:])

    def twin(x: Tensor) -> Tensor:
        if x not in twins:
            shape = joined(x.shape) if x.type.rank == rank else x.shape
            twins[x] = Tensor(x.name, x.type.with_shape(shape), None if x.data is None else x.data.reshape(shape))
            if not x.is_constant:
                ranges[twins[x]] = replace(job.ranges[x], type=twins[x].type)
        return twins[x]

    stages = []
    for stage in job.stages:
        has_axis = any(x.type.quant and x.type.quant.axis and x not in twins for x in stage.inputs)
        changes_rank = stage.output.type.rank != job.node.output.type.rank
        if has_axis or changes_rank or not (op := stage.op.along_one_row(*stage.input_types)):
            return None
        inputs = tuple(map(twin, stage.inputs))
        twins[stage.output] = Tensor(stage.output.name, op.output_type(*(x.type for x in inputs)))
        stages.append(Node(op, inputs, (twins[stage.output],), stage.origins))
    return Job(fuse(stages), ranges, runs=job.runs)


def _has_short_rows(node: Node, traversed: Tensor) -> bool:
    if not 3 <= traversed.type.rank <= 5 or traversed.shape[0] != 1:
        return False
    rows, computed = row_count(traversed.shape), [x for x in (*node.inputs, node.output) if not x.is_constant]
    are_small = all(x.type.nbytes <= MOST_BYTES for x in computed)
    return rows > 1 and are_small and traversed.type.elements <= rows * _LONGEST_ROW


class OneRow(Reshaped):
    """Stands for a kernel of the job that `as_one_row` gives."""

    how = "as one row"
    traversal = Traversal.WHOLE

    def cycles(self, rows: int) -> float:
        return self.inner.cycles(1)

    def emit(self) -> Call:
        call = self.inner.emit()
        context = {"Params": type(call.parameters) if call.parameters else NoneType, "inner": call.function}
        template = Path(__file__).with_suffix(".c.j2")
        function = define(template, "aotc_one_row", frame_bytes=0, is_specialised=True, is_inline=True, **context)
        return Call(function, call.parameters)
