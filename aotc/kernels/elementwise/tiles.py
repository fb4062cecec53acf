"""The tiles of elementwise layers. Each computes one row, and must work in place."""

import math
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
from aotc.kernels.elementwise.lines import OPERATORS, lines_of
from aotc.kernels.elementwise.portable.table import TableKernel
from aotc.kernels.packing import in_tiles, joined
from aotc.kernels.rows import row_bytes
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.elementwise import Elementwise

BINARY_PARAMETERS = ("const void *constants", "const void *a", "const void *b", "void *out")
UNARY_PARAMETERS = ("const void *constants", "const void *in", "void *out")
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


class LinesMicroKernel(RowMicroKernel):
    """Its routine takes `UNARY_PARAMETERS`. A row is `repeats` of a `period`, which is whole tiles of channels."""

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.lines = lines_of(job)
        self.period = math.lcm(self.lines.period, tile.channels)
        self.repeats, rest = divmod(self.lines.row_length, self.period)
        require(not rest, f"A row is whole periods of the channels and of {tile.channels} lanes.")

    def constants(self) -> Array:
        """`[row, tile, i, lane]`."""
        rows = np.tile(self.lines.constants, (1, self.period // self.lines.period, 1))
        return np.stack([in_tiles(row, self.tile.channels) for row in rows])


class _TiledRows(TiledKernel):
    micro: RowMicroKernel
    lead = 0

    def band_cycles(self, rows: int) -> float:
        in_c = self.tile.in_c(ROW_INSTRUCTIONS * len(self.operands))
        return rows * (in_c + self.tile.cycles(self.micro.routine, **self.micro.counts()))


class TiledBinary(_TiledRows):
    """`tensors` is the operands that are computed, and then the output."""

    micro: BinaryMicroKernel

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.binary = binary = job.shared(lone_binary)
        tile.require_activations(binary.a.type, binary.b.type, binary.output.type)
        takes_columns = isinstance(tile, BinaryTile) and tile.takes_columns
        require(takes_columns or not binary.column, "No operand is broadcast along the last axis.")
        require(binary.a.type.dtype is binary.b.type.dtype and binary.period, "Both operands are of one type.")
        self.in_place = tuple(x for x in (binary.a, binary.b) if x not in (binary.partial, binary.column))
        self.micro = tile.generator(job, tile)

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return *dict.fromkeys(x for x in (self.binary.a, self.binary.b) if not x.is_constant), self.binary.output

    def call(self) -> Call:
        binary, own = self.binary, joined(self.micro.constants())

        def row(x: Tensor) -> str:
            if not x.is_constant:
                return row_of(self.operands.index(x), "y" if binary.goes_by_row(x) else "0")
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


class TiledLines(_TiledRows):
    micro: LinesMicroKernel

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.micro = tile.generator(job, tile)
        self.in_place = self.micro.lines.in_place

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.micro.lines.input, self.micro.lines.output

    def call(self) -> Call:
        constants = self.micro.constants()
        row_constants = constants[0].nbytes * self.micro.lines.differs_by_row
        return call_on_each_row(self.micro.routine, joined(constants), [row_of(0), row_of(1)], row_constants)


@dataclass(frozen=True, kw_only=True)
class BinaryTile(Tile):
    """Its generator is a `BinaryMicroKernel`."""

    takes_columns: bool = False  # whether an operand may be a `Binary.column`
    family: ClassVar[type[_TiledRows]] = TiledBinary

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(self.family, tile=self)


@dataclass(frozen=True, kw_only=True)
class TableTile(BinaryTile):
    """Its generator is a `RowMicroKernel`."""

    computes: Operators = (Elementwise,)
    family = TiledLookUp


@dataclass(frozen=True, kw_only=True)
class LinesTile(BinaryTile):
    """Its generator is a `LinesMicroKernel`."""

    computes: Operators = OPERATORS
    family = TiledLines
