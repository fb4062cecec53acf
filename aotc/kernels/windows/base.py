"""The contract between a family that slides a window, a strategy that brings the windows, and a tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from aotc.asm.instruction_set import WORD
from aotc.ir import Array, DType
from aotc.kernels.code import Call, Int8s, Struct
from aotc.kernels.contract import Job, KernelFactory
from aotc.kernels.drivers import drive
from aotc.kernels.elementwise.tiles import BinaryMicroKernel
from aotc.kernels.geometry import Geometry
from aotc.kernels.packing import joined
from aotc.kernels.tiles import MicroKernel, Tile, TiledKernel

HERE = Path(__file__).parent
ENTRY_BYTES = WORD  # of a pointer, in a list of rows or taps
_SPECIALISED_SHARE = 0.55


@dataclass(frozen=True)
class Slide:
    """All that a strategy knows of a layer."""

    geometry: Geometry
    dtype: DType
    out_dtype: DType
    padding: Any  # the value of an input outside the image
    groups: int = 1  # of a convolution
    is_by_channel: bool = False  # whether each output reads one channel, as in a depthwise layer or a pool
    are_contiguous: tuple[bool, ...] = (False, False)  # the input and the output, in any plan

    @property
    def pixel_bytes(self) -> int:
        return self.geometry.channels * self.dtype.size

    @property
    def out_pixel_bytes(self) -> int:
        return self.geometry.out_channels * self.out_dtype.size

    @property
    def depth_bytes(self) -> int:
        """Of one group's part of a pixel."""
        return self.pixel_bytes // self.groups

    @property
    def multiplier(self) -> int:
        """The filters for each channel."""
        return self.geometry.out_channels // self.geometry.channels if self.is_by_channel else 1

    @property
    def padding_word(self) -> int:
        return int(np.full(4 // self.dtype.size, self.padding, self.dtype.numpy).view(np.int32)[0])


@dataclass(frozen=True, kw_only=True, eq=False)
class Passes(Struct):
    """A tile is called for each group of a convolution, or for each of the filters that a channel has."""

    constants: Int8s
    count: int
    constant_bytes: int  # these three are from one pass to the next
    in_bytes: int
    out_bytes: int


class Windows:
    """A strategy. Its constructor raises `NotApplicableError` if it does not suit the layer.

    It calls a tile that takes `PARAMETERS`, of which the first is the constants of the pass.
    """

    PARAMETERS: ClassVar[tuple[str, ...]]
    scratch_bytes = 0  # a tile's workspace follows them, from the next word
    lead: int | None = 0
    row_multiple = 1
    block_bytes = 0

    def __init__(self, slide: Slide, tile: "WindowTile") -> None:
        self.slide, self.geometry, self.tile = slide, slide.geometry, tile

    @property
    def workspace_offset(self) -> int:
        return self.scratch_bytes + -self.scratch_bytes % 4

    @cached_property
    def passes(self) -> Array:
        """The filters `[pass, i]`."""
        filters, slide = np.arange(self.geometry.out_channels), self.slide
        return filters.reshape(-1, slide.multiplier).T if slide.is_by_channel else filters.reshape(slide.groups, -1)

    @property
    def sweeps(self) -> float:
        """Through the constants. A tile takes its pixels through all the filters."""
        return max(1, self.geometry.out_height * self.geometry.out_width / self.tile.pixels)

    def in_tap_order(self, weights: Array) -> Array:
        """`[filter, kernel height, kernel width, depth]` as `[filter, tap, depth]`, as the tile finds its window."""
        return weights.reshape(len(weights), self.geometry.taps, -1)

    def cycles(self, rows: int, micro: "WindowMicroKernel") -> float:
        raise NotImplementedError

    def call(self, micro: "WindowMicroKernel") -> Call:
        raise NotImplementedError

    def pack(self, micro: "WindowMicroKernel") -> Passes:
        constants, slide = np.stack([joined(micro.constants(filters)) for filters in self.passes]), self.slide
        return Passes(
            constants=constants.ravel(),
            count=len(constants),
            constant_bytes=constants.shape[1],
            in_bytes=0 if slide.is_by_channel else slide.depth_bytes,
            out_bytes=slide.out_dtype.size * (1 if slide.is_by_channel else self.passes.shape[1]),
        )

    def drive(self, template: Path, parameters: Struct, frame_bytes: int, **context: Any) -> Call:
        return drive(template, parameters, frame_bytes, self.tile.is_specialised, Geometry=Geometry, **context)


@dataclass(frozen=True, kw_only=True)
class WindowTile(Tile):
    """Its generator is a `WindowMicroKernel`."""

    windows: tuple[Callable[[Slide, "WindowTile"], Windows], ...]  # the strategies whose layout it can read
    is_specialised: bool = False  # whether it is so fast that each shape of layer should have a driver of its own
    family: ClassVar[type["WindowKernel"]]

    def in_shared_c(self, instructions: float) -> float:
        """`in_c`, for a count of those in the shared driver, of which specialising folds many away."""
        return self.in_c(instructions * (_SPECIALISED_SHARE if self.is_specialised else 1))

    def kernels(self) -> Iterator[KernelFactory]:
        return (partial(self.family, tile=self, strategy=strategy) for strategy in self.windows)


class WindowMicroKernel(MicroKernel):
    """A tile, fitted to one layer and one strategy."""

    workspace_bytes = 0
    rereads = 1  # of its constants, in each of the strategy's `sweeps`
    residual: BinaryMicroKernel | None = None  # adds a third tensor to each finished row. Only `Indirection` calls it.
    padded_tap_bytes = 0  # by which `Indirection` moves a call's constants on, for each of its taps in the padding

    def __init__(self, job: Job, tile: WindowTile, windows: Windows) -> None:
        self.job, self.tile, self.windows, self.geometry = job, tile, windows, windows.geometry

    def constants(self, filters: Array) -> Array:
        """All that the pass for these filters reads, in one stream. It starts on a word."""
        return np.zeros(0, np.int8)

    def counts(self, pixels: int) -> dict[str, float]:
        """The trips of the routine's named loops, in a call for so many pixels."""
        return {"pixels": -(-pixels // self.tile.pixels)}

    def cycles(self, pixels: int) -> float:
        return self.tile.cycles(self.routine, **self.counts(pixels)) if pixels else 0


class WindowKernel(TiledKernel):
    """A tile under a strategy. `tensors` is the input and the output."""

    micro: WindowMicroKernel
    finds_each_row = True

    def __init__(self, job: Job, tile: WindowTile, strategy: Callable[[Slide, WindowTile], Windows]) -> None:
        super().__init__(job, tile)
        are_contiguous = tuple(x in job.contiguous for x in (job.node.inputs[0], job.node.outputs[0]))
        self.windows = windows = strategy(replace(self.accept(tile), are_contiguous=are_contiguous), tile)
        self.micro = tile.generator(job, tile, windows)
        workspace = self.micro.workspace_bytes
        self.scratch_bytes = windows.workspace_offset + workspace if workspace else windows.scratch_bytes
        self.lead, self.row_multiple, self.block_bytes = windows.lead, windows.row_multiple, windows.block_bytes
        self.extra_flash_bytes = self.micro.extra_flash_bytes

    def accept(self, tile: Any) -> Slide:
        """Raises `NotApplicableError` unless the node is of the family, with types that the tile takes."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return f"{self.tile.name} on {type(self.windows).__name__}"

    @property
    def sweeps(self) -> float:
        return self.windows.sweeps * self.micro.rereads

    def band_cycles(self, rows: int) -> float:
        return self.windows.cycles(rows, self.micro)

    def call(self) -> Call:
        return self.windows.call(self.micro)
