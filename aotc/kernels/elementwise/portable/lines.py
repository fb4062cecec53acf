"""A line or two for each channel, whose constants stay in registers along the row."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aotc.ir import Tensor
from aotc.kernels.code import Call, Int32s, Struct, define
from aotc.kernels.contract import Job, Kernel
from aotc.kernels.elementwise.lines import LINE_BITS, OPERATORS, lines_of


@dataclass(frozen=True, kw_only=True, eq=False)
class LinesParams(Struct):
    constants: Int32s
    period: int
    row_length: int
    row_constants: int


class ChannelLines(Kernel):
    computes = OPERATORS
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.lines = lines_of(job)
        self.in_place = self.lines.in_place

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.lines.input, self.lines.output

    def cycles(self, rows: int) -> float:
        lines, constants = self.lines, sum(form.constants for form in self.lines.forms)
        return 50 + rows * (30 + lines.period * (8 + 2 * constants) + lines.row_length * (7 + 1.5 * constants))

    def emit(self) -> Call:
        lines = self.lines
        context: dict[str, Any] = {"Params": LinesParams, "forms": lines.forms, "LINE_BITS": LINE_BITS}
        function = define(Path(__file__).with_suffix(".c.j2"), "aotc_lines", is_specialised=True, **context)
        parameters = LinesParams(
            constants=lines.constants.ravel(),
            period=lines.period,
            row_length=lines.row_length,
            row_constants=lines.constants[0].size * lines.differs_by_row,
        )
        return Call(function, parameters)


KERNELS = [ChannelLines]
