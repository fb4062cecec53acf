"""The tiles that blend one output row: down the input rows into scratch, and then along that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aotc.ir import Array, DType
from aotc.kernels.code import Call, define
from aotc.kernels.contract import Job, KernelFactory, Operators
from aotc.kernels.drivers import ROW_INSTRUCTIONS
from aotc.kernels.resize.blending import Blending, BlendParams
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel
from aotc.ops.resample import Resize

PARAMETERS = ("const int32_t *columns", "const void *const *rows", "const int32_t *weights", "void *down", "void *out")


class BlendMicroKernel(MicroKernel):
    """Its routine takes `PARAMETERS`: the `rows` and their `weights` are as many as the blending's height."""

    total_bytes = 4  # in scratch, for each element of an input row
    slack_bytes = 0  # behind those, which it reads and ignores

    def __init__(self, job: Job, tile: Tile) -> None:
        self.blending = job.shared(Blending)
        tile.require_activations(self.blending.input, self.blending.output)

    def columns(self) -> Array:
        """Words: a `Blending.column_table`, and whatever else it reads."""
        raise NotImplementedError


class TiledBlend(TiledKernel):
    micro: BlendMicroKernel
    lead = 0

    def __init__(self, job: Job, tile: Tile) -> None:
        super().__init__(job, tile)
        self.micro = tile.generator(job, tile)
        self.scratch_bytes = self.micro.total_bytes * self.micro.blending.row_length + self.micro.slack_bytes

    def band_cycles(self, rows: int) -> float:
        in_c = self.tile.in_c(ROW_INSTRUCTIONS * (self.micro.blending.height + 1))
        return rows * (in_c + self.tile.cycles(self.micro.routine))

    def call(self) -> Call:
        micro = self.micro
        context = {"Params": BlendParams, "routine": micro.routine, "height": micro.blending.height}
        template = Path(__file__).with_name("blend_rows.c.j2")
        driver = define(template, "aotc_blend_rows", frame_bytes=96, is_specialised=True, **context)
        return Call(driver, BlendParams(rows=micro.blending.row_table(), columns=micro.columns()))


@dataclass(frozen=True, kw_only=True)
class BlendTile(Tile):
    """Its generator is a `BlendMicroKernel`."""

    computes: Operators = (Resize,)
    activations: tuple[DType, ...] = (DType.INT8, DType.INT16)

    def kernels(self) -> Iterator[KernelFactory]:
        yield partial(TiledBlend, tile=self)
