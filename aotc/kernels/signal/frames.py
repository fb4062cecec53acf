"""What the kernels from samples to a spectrum share: each is a few passes over a frame, and a frame is a row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from aotc.asm import InstructionSet, Routine
from aotc.ir import Array, DType, Op
from aotc.kernels.code import Call, Definition, Int16s, Struct, Untyped, assembled, c_type, define
from aotc.kernels.contract import Job, Kernel, KernelFactory, require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, row_of
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.tiles import Tile

HERE = Path(__file__).parent
PASS_PARAMETERS = ("const void *table", "const void *in", "void *out")  # without the first, if it has no table
_CALL_CYCLES = 8


class Pass(NamedTuple):
    """A function, whose first argument is its table if it has one."""

    code: Definition | Routine
    cycles: float
    table: Array | None = None
    arguments: Sequence[str] = ("in", "out")  # C expressions, which may also use `scratch`, `tensors` and `y`


def assembly_pass(routine: Routine, table: Array | None = None) -> Pass:
    """Its loops are for the layer's own sizes."""
    return Pass(routine, routine.cycles(), table)


@dataclass(frozen=True, kw_only=True, eq=False)
class FrameParams(Struct):
    halfwords: Int16s  # the tables that are int16
    others: Untyped  # those of the layer's other type


class FrameKernel(Kernel):
    """In portable C. A tile is a subclass that has assembly for some of the passes."""

    input_row = row_of(0)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.op, self.input = self.own_op(), job.node.inputs[0]
        require(not self.input.is_constant, "The input is computed at run time.")
        self.length = self.input.shape[-1]

    def own_op(self) -> Op:
        return self.job.sole_op(*self.computes)

    def list_passes(self) -> Iterator[Pass]:
        raise NotImplementedError

    @cached_property
    def passes(self) -> list[Pass]:
        return list(self.list_passes())

    def cycles(self, rows: int) -> float:
        in_driver = ROW_INSTRUCTIONS * len(self.operands) + _CALL_CYCLES * len(self.passes)
        return 20 + rows * (in_driver + sum(each.cycles for each in self.passes))

    def emit(self) -> Call:
        tables: dict[str, list[Array]] = {"halfwords": [], "others": []}

        def place(table: Array) -> str:
            """Each starts at a word."""
            field = "halfwords" if table.dtype == np.int16 else "others"
            offset = sum(each.size for each in tables[field])
            tables[field].append(pad_to_multiple(table.ravel(), max(1, 4 // table.itemsize)))
            pointer = (
                "p->halfwords" if field == "halfwords" else f"(const {c_type(DType(table.dtype.name))} *)p->others"
            )
            return f"{pointer} + {offset}"

        function = define(
            HERE / "frames.c.j2",
            f"aotc_{self.op.name}",
            frame_bytes=64,
            is_specialised=True,
            Params=FrameParams,
            input_row=self.input_row,
            output_row=row_of(self.operands.index(self.job.node.outputs[0])),
            functions=[assembled(each.code) if isinstance(each.code, Routine) else each.code for each in self.passes],
            arguments=[[*([] if each.table is None else [place(each.table)]), *each.arguments] for each in self.passes],
        )
        return Call(
            function, FrameParams(**{key: np.concatenate(each) if each else None for key, each in tables.items()})
        )


@dataclass(frozen=True, kw_only=True)
class FrameTile(Tile):
    """Its generator is a subclass of the portable kernel, and may refuse a layer while it lists its passes."""

    @property
    def name(self) -> str:
        return str(self.source.__name__)

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(_fitted, tile=self)


def frame_tiles(isa: InstructionSet, *kernels: type[FrameKernel]) -> list[FrameTile]:
    return [FrameTile(isa=isa, generator=each, computes=each.computes) for each in kernels]


def _fitted(job: Job, tile: FrameTile) -> Kernel:
    kernel: FrameKernel = tile.generator(job)
    require(any(isinstance(each.code, Routine) for each in kernel.passes), "Some pass has assembly for these sizes.")
    kernel.instruction_set = tile.isa.name
    return kernel
