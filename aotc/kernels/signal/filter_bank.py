"""Filter banks, from only the weights between each channel's first and last that are not zero."""

from collections.abc import Iterator

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.signal.frames import HERE, FrameKernel, Pass
from aotc.ops.signal.filter_bank import FilterBank

_MOST_BINS = 1 << 15
_HEAVIEST_RUN = 1 << 15  # the magnitudes of weights that 16-bit values can meet within int32


class Bands(FrameKernel):
    computes = (FilterBank,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.weights = required(job.node.inputs[1].data, "The weights are constant.")
        require(self.length < _MOST_BINS, f"There are fewer than {_MOST_BINS:,} bins.")

    def bands(self, multiple: int = 1) -> Iterator[tuple[int, Array]]:
        """Each channel's first bin and weights: at least one, and a multiple of so many, all within the frame."""
        for weights in self.weights:
            bins = np.flatnonzero(weights) if weights.any() else [0]
            width = int(bins[-1] - bins[0]) // multiple * multiple + multiple
            require(width <= self.length, f"Each band fits the frame when it is filled up to a multiple of {multiple}.")
            first = min(int(bins[0]), self.length - width)
            yield first, weights[first : first + width]

    def unsigned_table(self, multiple: int) -> tuple[Array, float]:
        """For tiles: each band's offset in bytes, its groups of so many weights, and those. Also the mean groups."""
        require(self.weights.dtype == np.int16 and self.weights.min() >= 0, "The weights are int16, and not negative.")
        require(4 * self.length < _MOST_BINS, f"There are fewer than {_MOST_BINS // 4:,} bins.")
        bands = [(4 * first, len(weights) // multiple, *weights) for first, weights in self.bands(multiple)]
        return np.concatenate(bands).astype(np.int16), sum(band[1] for band in bands) / len(bands)

    def list_passes(self) -> Iterator[Pass]:
        yield self._in_halves() if self.input.type.dtype.is_integer else self._in_float()

    def _in_float(self) -> Pass:
        """The table holds each channel's first bin, its length and its weights."""
        table = np.concatenate([(first, len(weights), *weights) for first, weights in self.bands()], dtype=np.float32)
        code = define(HERE / "float_filter_bank.c.j2", "aotc_sum_float_bands")
        return Pass(code, 9 * len(table), table, ("in", "out", str(len(self.weights))))

    def _in_halves(self) -> Pass:
        """Each channel has runs of bins whose halves sum in 32 bits, for small cores have no wider product.

        The table holds their number, and for each its first bin, its length and its weights.
        """
        table = []
        for first, weights in self.bands():
            runs = list(_light_runs(weights.tolist()))
            table.append(len(runs))
            for run in runs:
                table += [first, len(run), *run]
                first += len(run)
        code = define(HERE / "filter_bank.c.j2", "aotc_sum_bands", frame_bytes=80)
        channels = len(self.weights)
        return Pass(code, 11 * len(table), np.array(table, np.int16), ("in", "out", str(channels)))


def _light_runs(weights: list[int]) -> Iterator[list[int]]:
    start = load = 0
    for index, weight in enumerate(weights):
        load += abs(weight)
        if load > _HEAVIEST_RUN:
            yield weights[start:index]
            start, load = index, abs(weight)
    yield weights[start:]


KERNELS = [Bands]
