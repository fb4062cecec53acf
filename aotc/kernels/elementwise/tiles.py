"""The tiles of elementwise layers. Each computes one row, and must work in place."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from aotc.ir import Array, Tensor
from aotc.kernels.code import Call, Struct
from aotc.kernels.contract import Job, KernelFactory, Operators, require, required
from aotc.kernels.drivers import ROW_INSTRUCTIONS, call_on_each_row, row_of
from aotc.kernels.elementwise.binary import lone_binary
from aotc.kernels.elementwise.portable.table import TableKernel
from aotc.kernels.packing import joined
from aotc.kernels.rows import row_bytes
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.elementwise import Elementwise

BINARY_PARAMETERS = ("const void *constants", "const void *a", "const void *b", "void *out")
TABLE_PARAMETERS = ("const void *table", "const void *in", "void *out", "int count")


class RowMicroKernel(MicroKernel):
    def __init__(self, job: Job, tile: Tile) -> None:
        self.job, self.tile = job, tile

    def counts(self) -> dict[str, float]:
        """The trips of the routine's named loops."""
        return {"tiles": -(-row_bytes(self.job.node.output) // self.tile.channels)}


class BinaryMicroKernel(RowMicroKernel):
    """Its routine takes `BINARY_PARAMETERS`."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.binary = job.shared(lone_binary)

    def constants(self) -> Array:
        raise NotImplementedError

    def counts(self) -> dict[str, float]:
        return {"runs": self.binary.runs, "tiles": -(-self.binary.period // self.tile.channels)}


@dataclass(frozen=True, kw_only=True, eq=False)
class PlaneHeader(Struct):
    runs: int
    period: int
    of_a: int
    of_b: int
    addend: int
    shift: int
    low: int
    high: int


class PlaneMicroKernel(BinaryMicroKernel):
    """An addition or a subtraction of int8 tensors, in 32-bit arithmetic. Its constants are a `PlaneHeader`."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.plane = required(self.binary.addition.narrow_plane, "One rounding of a 32-bit total gives the results.")

    def constants(self) -> Array:
        binary, (low, high) = self.binary, self.binary.clamp
        return PlaneHeader(
            runs=binary.runs, period=binary.period, **self.plane._asdict(), low=low, high=high
        ).as_header()


class _TiledRows(TiledKernel):
    micro: RowMicroKernel
    lead = 0

    def band_cycles(self, rows: int) -> float:
        in_c = self.tile.in_c(ROW_INSTRUCTIONS * len(self.operands))
        return rows * (in_c + self.micro.routine.cycles(**self.micro.counts()))


class TiledBinary(_TiledRows):
    """`tensors` is the operands that are computed, and then the output."""

    micro: BinaryMicroKernel

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.binary = binary = job.shared(lone_binary)
        tile.require_activations(binary.a.type, binary.b.type, binary.output.type)
        require(binary.a.type.dtype is binary.b.type.dtype and binary.period, "Both operands are of one type.")
        self.in_place = tuple(x for x in (binary.a, binary.b) if x is not binary.partial)
        self.micro = tile.generator(job, tile)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *dict.fromkeys(x for x in (self.binary.a, self.binary.b) if not x.is_constant), self.binary.output

    def call(self) -> Call:
        binary, own = self.binary, joined(self.micro.constants())

        def row(x: Tensor) -> str:
            if not x.is_constant:
                return row_of(self.operands.index(x), "0" if x is binary.partial else "y")
            is_whole = x.type.elements == binary.output.type.elements
            return f"p->constants + {own.size}" + (f" + y * {row_bytes(binary.output)}" if is_whole else "")

        constants = joined(own, np.zeros(0, np.int8) if binary.constant is None else binary.constant)
        return call_on_each_row(self.micro.routine, constants, [row(binary.a), row(binary.b), row(binary.output)])


class TiledLookUp(_TiledRows):
    """The routine takes `TABLE_PARAMETERS`, and reads each byte as unsigned."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.table = TableKernel(job)
        require(self.table.entries.itemsize == 1, "The entries are bytes.")
        self.in_place, self.micro = self.table.in_place, tile.generator(job, tile)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.table.operands

    def call(self) -> Call:
        arguments = [row_of(0), row_of(1), str(self.table.row_length)]
        return call_on_each_row(self.micro.routine, self.table.entries.view(np.int8), arguments)


@dataclass(frozen=True, kw_only=True)
class BinaryTile(Tile):
    """Its generator is a `BinaryMicroKernel`."""

    family: ClassVar[type[_TiledRows]] = TiledBinary

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(self.family, tile=self)


@dataclass(frozen=True, kw_only=True)
class TableTile(BinaryTile):
    """Its generator is a `RowMicroKernel`."""

    computes: Operators = (Elementwise,)
    family = TiledLookUp
