"""A layer's filters as `Multiply` reads them: how they are cut into tiles, packed and requantized."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.contract import Job, required
from aotc.kernels.linear import LinearLayer, linear_layer
from aotc.kernels.packing import pad_to_multiple
from aotc.targets.armv7em.linear import as_words, starting_sums
from aotc.targets.armv7em.products import FILTERS, Block, Packing
from aotc.targets.armv7em.requantize import Epilogue, cheapest_epilogue, shared_epilogue, wide_epilogue
from aotc.targets.armv7em.widen import Column

_SLIMMEST = 2  # so many filters of 16 bits take no more flash than a tile of bytes
_SLIM_PRODUCTS = 256  # of one filter: fewer would not repay the code of such a tile


@dataclass(frozen=True, eq=False)
class Filters:
    layer: LinearLayer
    weights: Array  # [group, filter, value], with the values in widened order
    packing: Packing
    slim: int  # each group's last filters, which have a tile of halfwords to themselves
    epilogue: Epilogue
    shares_epilogue: bool = False
    is_wide: bool = False

    @property
    def tiled(self) -> int:
        """The filters of a group that are in tiles of four."""
        return int(self.weights.shape[1]) - self.slim

    @property
    def tiles(self) -> int:
        return -(-self.tiled // FILTERS)

    @property
    def last_filters(self) -> int:
        return (self.tiled - 1) % FILTERS + 1

    @property
    def opening(self) -> Array:
        """`[group, word]`: what comes before the first tile."""
        return self.epilogue.constants[: len(self.weights), : 2 * self.shares_epilogue]

    def words(self, block: Block, blocks: int) -> Array:
        """`[group, word]`, for the tiles of four or for the slim one."""
        groups, filters, length = self.weights.shape
        chosen = slice(self.tiled) if block.filters == FILTERS else slice(self.tiled, None)

        def by_tile(values: Array) -> Array:
            padded = pad_to_multiple(values.reshape(groups, filters, -1)[:, chosen], block.filters, axis=1)
            return padded.reshape(-1, block.filters, padded.shape[-1])

        biases = by_tile(starting_sums(self.layer, self.epilogue))
        if block.packing is Packing.MERGED:
            biases[:, 1::2] += biases[:, 0::2]
        signed = self.weights.reshape(groups * filters, length) * np.reshape(self.epilogue.signs, (-1, 1))
        weights = np.pad(by_tile(signed), ((0, 0), (0, 0), (0, 2 * block.steps * blocks - length)))
        parts = [
            biases.astype("<i8").view("<i4") if self.is_wide else biases,
            block.packing.pack(weights.reshape(-1, weights.shape[-1]), block.filters),
            *([] if self.shares_epilogue else [by_tile(self.epilogue.constants)]),
        ]
        return as_words(*(each.reshape(len(biases), -1) for each in parts)).reshape(groups, -1)


def column_of(layer: LinearLayer) -> Column:
    return Column(layer.input.type.dtype, layer.geometry.kernel_height, layer.depth)


def cheapest_filters(job: Job) -> Filters | None:
    """For `Job.shared`."""
    return next(_arrangements(job.shared(linear_layer)), None)


def _arrangements(layer: LinearLayer) -> Iterator[Filters]:
    """Those that are exact, the fastest first."""
    stairs, count = required(layer.staircase, "The sums are requantized."), layer.filters // layer.groups
    weights = column_of(layer).ordered(layer.weights.transpose(0, 2, 1, 3)).reshape(layer.groups, count, -1)
    pixels = layer.geometry.out_height * layer.geometry.out_width
    # Where each weight is used only once, the epilogue's cycles count for little beside its flash.
    may_share = stairs.is_per_tensor and pixels == 1
    are_nibbles = layer.weight_dtype is DType.INT4 and Packing.NIBBLES.holds(layer.weights)
    packings = [Packing.NIBBLES] if are_nibbles else [Packing.MERGED, Packing.BYTES, Packing.HALFWORDS]
    repays_code = pixels > 1 and pixels * weights.shape[-1] >= _SLIM_PRODUCTS
    slim = count % FILTERS if count % FILTERS <= _SLIMMEST and repays_code and not are_nibbles else 0
    tiled = pad_to_multiple(weights[:, : count - slim], FILTERS, axis=1).reshape(-1, weights.shape[-1])
    for packing in packings:
        signs = np.ones(len(tiled), np.int64) if may_share else packing.signs(tiled)
        if packing.holds(tiled * signs[:, None]):
            scale_bits = np.tile(np.pad(packing.scale_bits(count - slim), (0, slim)), layer.groups)
            if may_share and (epilogue := shared_epilogue(stairs, scale_bits)):
                yield Filters(layer, weights, packing, slim, epilogue, shares_epilogue=True)
            if epilogue := cheapest_epilogue(stairs, scale_bits):
                signs = np.pad(
                    signs.reshape(layer.groups, -1)[:, : count - slim], ((0, 0), (0, slim)), constant_values=1
                )
                yield Filters(layer, weights, packing, slim, replace(epilogue, signs=signs.ravel()))
    for packing in packings:
        is_possible = packing is not Packing.MERGED and packing.holds(layer.weights)
        if is_possible and (epilogue := wide_epilogue(stairs, packing.scale_bits(layer.filters))):
            yield Filters(layer, weights, packing, 0, epilogue, is_wide=True)
