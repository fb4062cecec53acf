"""What an instruction set offers a family: tiles. The family does the rest, for all instruction sets at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from aotc.asm import InstructionSet, Microarchitecture, Routine
from aotc.asm.tuning.ordering import ordered_for
from aotc.ir import DType, TensorType
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, Kernel, KernelFactory, Operators, OtherOperatorError, require
from aotc.kernels.drivers import ROW_INSTRUCTIONS, Clamp
from aotc.kernels.rows import row_bytes

_ENTRY_INSTRUCTIONS = 15  # of C, into a driver and out again


@dataclass(frozen=True, kw_only=True)
class Tile:
    """Each family has a subclass. A module of an instruction set's package offers its own as `TILES`."""

    isa: InstructionSet
    # Fits the tile to a layer, and writes its code. The family says what it is given. Its precondition is to raise
    # `NotApplicableError`.
    generator: Callable[..., Any]
    computes: Operators
    pixels: int = 1  # that it computes at once
    channels: int = 1  # of each
    activations: tuple[DType, ...] = (DType.INT8,)  # that it reads and writes
    tuning: Microarchitecture | None = None  # the target's, which the catalogue fills in

    @property
    def source(self) -> Any:
        """The class that writes its code."""
        return self.generator.func if isinstance(self.generator, partial) else self.generator

    @property
    def name(self) -> str:
        return f"{self.source.__name__} {self.pixels}x{self.channels}"

    def kernels(self) -> Iterator[KernelFactory]:
        """One for each way in which its family can drive it."""
        raise NotImplementedError

    def in_c(self, instructions: float) -> float:
        """The cycles of so many instructions of a driver."""
        return instructions * (self.tuning or self.isa).cycles_per_instruction

    def cycles(self, routine: Routine, /, **counts: float) -> float:
        """Of one call, on the target's core."""
        return ordered_for(routine, self.tuning).cycles(**counts)

    def require_activations(self, *types: TensorType) -> None:
        names = " or ".join(self.activations)
        require(all(each.dtype in self.activations for each in types), f"The inputs and the output are {names}.")


class MicroKernel:
    """A tile, fitted to one layer. The constructor checks its precondition, and should be quick."""

    extra_flash_bytes = 0  # as for a `Kernel`
    clamp: Clamp | None = None  # for the driver to apply, if the epilogue only saturates

    def generate(self) -> Routine:
        """Every candidate is generated, for its cost: cache that by what the code depends on."""
        raise NotImplementedError

    @cached_property
    def routine(self) -> Routine:
        return self.generate()


class TiledKernel(Kernel):
    """A family's driver around a tile. Its cost is derived from the tile's code, once for each height of band."""

    micro: MicroKernel

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job)
        if not isinstance(job.stages[0].op, tile.computes):
            raise OtherOperatorError(f"The node starts with {' or '.join(each.__name__ for each in tile.computes)}.")
        self.tile, self.isa, self.instruction_set = tile, tile.isa, tile.isa.name
        self._cycles: dict[int, float] = {}

    @property
    def name(self) -> str:
        return self.tile.name

    @property
    def source(self) -> Any:
        return self.tile.source

    def cycles(self, rows: int) -> float:
        if rows not in self._cycles:
            clamping = rows * self._clamp_cycles(self.micro.clamp) if self.micro.clamp else 0
            self._cycles[rows] = self.tile.in_c(_ENTRY_INSTRUCTIONS) + self.band_cycles(rows) + clamping
        return self._cycles[rows]

    def _clamp_cycles(self, clamp: Clamp) -> float:
        """For one row."""
        return self.tile.in_c(2 * ROW_INSTRUCTIONS) + self.tile.cycles(clamp.routine, bytes=row_bytes(clamp.output))

    def emit(self) -> Call:
        return self.micro.clamp.after(self.call()) if self.micro.clamp else self.call()

    def band_cycles(self, rows: int) -> float:
        """In the driver and the tile."""
        raise NotImplementedError

    def call(self) -> Call:
        raise NotImplementedError
