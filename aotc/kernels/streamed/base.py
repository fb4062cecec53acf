"""What the matrix and depthwise drivers have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Definition, Int8s, Int32s, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearKernel
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.requantize.staircase import Staircase

HERE = Path(__file__).parent
POINTER_BYTES = 4  # micro-kernels run only on 32-bit cores
FILL_GRAIN = 16
SHORT_RUN_MAGNITUDE = 255  # of weights whose products with any int8 values add up to an int16


@dataclass(frozen=True, kw_only=True, eq=False)
class TileParams(Struct):
    """What a micro-kernel reads besides its streams."""

    length: int  # of its inner loop
    filters: int  # in one pass
    zero_point: int
    low: int
    high: int
    multiplier: int  # with the shift, for a layer that has only one
    shift: int

    @classmethod
    def of(cls, stairs: Staircase, length: int, filters: int, multipliers: Array, shifts: Array) -> Self:
        return cls(
            length=length,
            filters=filters,
            zero_point=stairs.zero_point,
            low=stairs.low,
            high=stairs.high,
            multiplier=int(multipliers[0]),
            shift=int(shifts[0]),
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Streams(Struct):
    """A pass computes a group of a convolution, or one filter for each channel of a depthwise one."""

    bytes: Int8s
    words: Int32s
    passes: int
    bytes_per_pass: int
    words_per_pass: int

    @classmethod
    def of(cls, passes: Sequence[tuple[Array, Array]]) -> Self:
        """From the bytes and the words of each pass."""
        longest = max(each.size for each, _ in passes)
        bytes_ = np.stack([np.pad(each.ravel(), (0, longest - each.size)) for each, _ in passes]).astype(np.int8)
        words = np.stack([each.ravel() for _, each in passes]).astype(np.int32)
        return cls(bytes=bytes_, words=words, passes=len(passes), bytes_per_pass=longest, words_per_pass=words.shape[1])


@dataclass(frozen=True, kw_only=True, eq=False)
class StreamedParams(Struct):
    tile: TileParams
    streams: Streams
    geometry: Geometry
    padding_value: int


class Mover(Protocol):
    """An instruction set's way to move bytes."""

    def fill(self) -> Definition:
        """`(int8_t *to, const int8_t *end, int value)`, from a word boundary. It may pass `end` by `FILL_GRAIN - 1`."""

    def copy(self, length: int, is_aligned: bool) -> Definition:
        """`(int8_t *to, const int8_t *from, int count, int to_step, int from_step)`, for `count` >= 1 runs."""

    def copy_cycles(self, length: int, is_aligned: bool) -> float:
        """For each run."""


class StreamedKernel(LinearKernel):
    mover: Mover

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.layer.is_all_int8, "The input, the weights and the output are int8.")
        require(not self.layer.residual, "No addition is fused into the layer.")
        self.staircase = required(self.layer.staircase, "The sums are requantized.")

    def micro_kernel(self) -> Definition:
        raise NotImplementedError

    def tile_parameters(self) -> TileParams:
        raise NotImplementedError

    def pack(self, filters: Array) -> tuple[Array, Array]:
        """The bytes and the words of the pass that computes the filters with these numbers."""
        raise NotImplementedError

    def call(self, driver: Definition, parameters: Struct, *routines: Definition) -> Call:
        """The routines are passed by address, so that layers with different ones share the driver."""
        entry = define(
            HERE / "entry.c.j2",
            "aotc_run",
            frame_bytes=driver.frame_bytes + 16,
            is_specialised=True,
            Params=type(parameters),
            driver=driver,
            routines=routines,
        )
        return Call(entry, parameters)


def longest_short_run(matrix: Array, most: int) -> int:
    """The greatest power of two, up to `most`, such that every run of so many taps has a 16-bit sum."""
    magnitudes, run = np.abs(pad_to_multiple(matrix, most, axis=1)), 1
    while run < most and magnitudes.reshape(-1, 2 * run).sum(axis=1).max() <= SHORT_RUN_MAGNITUDE:
        run *= 2
    return run


def micro_parameters(*more: str) -> list[str]:
    """The C parameters of a micro-kernel."""
    return [f"const {TileParams.definition()} *p", "const int8_t *bytes", "const int32_t *words", *more]
