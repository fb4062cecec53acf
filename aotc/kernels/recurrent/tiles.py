"""Tiles that are written in `Lanes`. A routine takes its constants, and then a row of each tensor."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from aotc.asm import Routine
from aotc.ir import Array, DType, Op, Tensor
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, KernelFactory, Traversal
from aotc.kernels.drivers import ROW_INSTRUCTIONS, call_on_each_row, row_of
from aotc.kernels.packing import joined
from aotc.kernels.recurrent.lanes import Lanes
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel


class LaneMicroKernel(MicroKernel):
    traversal = Traversal.OUTPUT_ROWS
    updates: tuple[tuple[Tensor, Tensor], ...] = ()  # as for a `Kernel`
    parameters: Sequence[str]
    summary: str
    lanes: Lanes  # while it is being written

    def __init__(self, job: Job, tile: "LaneTile") -> None:
        self.job, self.tile, self.op = job, tile, job.sole_op(*tile.computes)
        self.operands = (*job.node.inputs, *job.node.outputs)
        self.rows = [row_of(index) for index in range(len(self.operands))]  # in C

    def generate(self) -> Routine:
        def write(lanes: Lanes) -> None:
            self.lanes = lanes
            self.write()

        name, tile = f"aotc_{self.op.name}", self.tile
        return tile.lanes.routine(name, self.parameters, self.summary, tile.channels, write)

    def write(self) -> None:
        raise NotImplementedError

    def constants(self) -> Array:
        raise NotImplementedError


class TiledLanes(TiledKernel):
    micro: LaneMicroKernel

    def __init__(self, job: Job, tile: "LaneTile") -> None:
        super().__init__(job, tile)
        self.micro = tile.generator(job, tile)
        self.traversal, self.updates = self.micro.traversal, self.micro.updates
        self.lead = 0 if self.traversal is Traversal.OUTPUT_ROWS else None

    @property
    def operands(self) -> tuple[Tensor, ...]:
        return self.micro.operands

    def band_cycles(self, rows: int) -> float:
        return rows * (self.tile.in_c(ROW_INSTRUCTIONS * len(self.operands)) + self.tile.cycles(self.micro.routine))

    def call(self) -> Call:
        return call_on_each_row(self.micro.routine, joined(self.micro.constants()), self.micro.rows)


@dataclass(frozen=True, kw_only=True)
class LaneTile(Tile):
    """Its generator is a `LaneMicroKernel`."""

    lanes: type[Lanes]

    @classmethod
    def each(
        cls, lanes: type[Lanes], generator: Callable[..., LaneMicroKernel], op: type[Op], *activations: DType
    ) -> list[Self]:
        """For each width that the lanes can have."""
        tile = partial(cls, isa=lanes.isa, generator=generator, computes=(op,), activations=activations, lanes=lanes)
        return [tile(channels=width) for width in lanes.widths]

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledLanes, tile=self)
