"""Gives a convolution of very few channels more of them, by taking neighbouring pixels abreast.

A tile wastes products on a pixel that does not fill its registers, and a driver spends as long on a row of one byte as
on any other. Sound and most sensors come as such pixels.
"""

from collections.abc import Sequence
from pathlib import Path

from aotc.ir import Node, RowSpans, row_count
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, Kernel
from aotc.kernels.reshaped import Reshaped
from aotc.kernels.rows import row_bytes
from aotc.ops.abreast import abreast, plain_convolution
from aotc.ops.linear import Conv2D
from aotc.ops.ranges import Ranges

_MOST_CHANNELS = 3
_MOST_OUTPUTS = 2  # more waste as many products on zeros as they save


def jobs_abreast(job: Job) -> list[Job]:
    """Pixels along a row can always be joined. Along time they are rows, so only those of a contiguous input are."""
    node, conv = job.node, plain_convolution(job.node)
    if not conv:
        return []
    (x, weights), stride, is_image = node.inputs[:2], conv.strides[-1], type(conv) is Conv2D
    overlaps = conv.dilations[-1] == 1 and stride < weights.shape[-2]
    if x.shape[-1] > _MOST_CHANNELS or not overlaps or not (weights.shape[1] == 1 if is_image else x in job.contiguous):
        return []
    twins = (
        abreast(node, conv, outputs * stride, outputs)
        for outputs in range(1, 1 + (_MOST_OUTPUTS if is_image else 1))
        if outputs * stride > 1 and x.shape[-2] % (outputs * stride) == node.output.shape[-2] % outputs == 0
    )
    return [_twin_job(job, twin) for twin in twins]


def _twin_job(job: Job, twin: Node) -> Job:
    pairs = (job.node.inputs[0], twin.inputs[0]), (job.node.output, twin.output)
    return Job(twin, Ranges(), runs=job.runs, contiguous={new for old, new in pairs if old in job.contiguous})


class Abreast(Reshaped):
    """Stands for a kernel of one of the `jobs_abreast`."""

    how = "with pixels abreast"

    def __init__(self, job: Job, inner: Kernel) -> None:
        super().__init__(job, inner)
        self.lead, self.row_multiple, self.block_bytes = inner.lead, inner.row_multiple, inner.block_bytes
        self.finds_each_row = inner.finds_each_row
        self.extra_flash_bytes += _constant_bytes(inner.job) - _constant_bytes(job)
        self.joined_rows = row_count(job.node.inputs[0].shape) // row_count(inner.job.node.inputs[0].shape)

    @property
    def rows_needed(self) -> Sequence[RowSpans] | None:
        """Those under the zeros too, which some tiles read twice and must find unchanged."""
        (_, *of_constants), (joined, *_) = super().rows_needed or (), self.inner.rows_needed or ()
        return RowSpans(joined.first * self.joined_rows, joined.end * self.joined_rows), *of_constants

    def cycles(self, rows: int) -> float:
        return self.inner.cycles(rows)

    def emit(self) -> Call:
        call, pitch = self.inner.emit(), row_bytes(self.inner.job.node.inputs[0])
        if self.joined_rows == 1:
            return call
        assert call.parameters
        context = {"Params": type(call.parameters), "inner": call.function, "pitch": pitch}
        template = Path(__file__).with_suffix(".c.j2")
        return Call(define(template, "aotc_abreast", frame_bytes=48, is_specialised=True, **context), call.parameters)


def _constant_bytes(job: Job) -> int:
    return sum(each.type.nbytes for each in job.node.inputs if each.is_constant)
