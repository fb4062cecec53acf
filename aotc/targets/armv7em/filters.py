"""A layer's filters as `Multiply` reads them: how they are cut into tiles, packed and requantized."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aotc.ir import Array
from aotc.kernels.contract import Job, required
from aotc.kernels.linear import LinearLayer, linear_layer
from aotc.kernels.linear_tiles import WeightFormat, weight_format, weight_offsets
from aotc.kernels.packing import pad_to_multiple
from aotc.targets.armv7em.gemm_products import FILTERS, Block, Packing
from aotc.targets.armv7em.linear import as_words, starting_sums
from aotc.targets.armv7em.requantize import (
    Epilogue,
    cheapest_epilogue,
    levelled,
    shared_epilogue,
    shared_level_epilogue,
    wide_epilogue,
    with_immediate_shift,
)

_REQUANTIZED = "The sums are requantized."
_SLIMMEST = 2  # so many filters of 16 bits take no more flash than a tile of bytes
_SLIM_PRODUCTS = 256  # of one filter: fewer would not repay the code of such a tile


@dataclass(frozen=True, eq=False)
class Filters:
    layer: LinearLayer
    packing: Packing
    slim: int  # each group's last filters, which have a tile of halfwords to themselves
    epilogue: Epilogue
    offsets: Array  # what is taken off each filter's weights, in a block that `has_offsets`
    shares_epilogue: bool = False
    is_wide: bool = False

    @property
    def tiled(self) -> int:
        """The filters of a group that are in tiles of four."""
        return self.layer.filters // self.layer.groups - self.slim

    @property
    def tiles(self) -> int:
        return -(-self.tiled // FILTERS)

    @property
    def last_filters(self) -> int:
        return (self.tiled - 1) % FILTERS + 1

    @cached_property
    def levelled(self) -> "Filters":
        """With the shift of the epilogue in the code, if that can be exact."""
        old, stairs = self.epilogue, required(self.layer.staircase, _REQUANTIZED)
        if not self.shares_epilogue:
            return replace(self, epilogue=levelled(old, stairs))
        return replace(self, epilogue=shared_level_epilogue(stairs, old.scale_bits) or with_immediate_shift(old) or old)

    def words(self, filters: Array, matrix: Array, block: Block, blocks: int) -> Array:
        """The tiles of some filters, whose weights are among `matrix[filter, value]`."""

        def by_tile(values: Array) -> Array:
            padded = pad_to_multiple(values.reshape(len(filters), -1), block.filters)
            return padded.reshape(-1, block.filters, padded.shape[-1])

        epilogue = self.epilogue
        signs = np.broadcast_to(epilogue.signs, self.layer.filters)[filters]
        weights = np.pad(matrix[filters], ((0, 0), (0, 2 * block.steps * blocks - matrix.shape[1])))
        starts = [by_tile(starting_sums(self.layer, epilogue)[filters])]
        if block.has_offsets:
            weights -= self.offsets[filters, None]
            starts.append(by_tile(signs * self.offsets[filters] << epilogue.scale_bits[filters]))
        if block.packing is Packing.MERGED:
            for each in starts:
                each[:, 1::2] += each[:, 0::2]
        counts = [epilogue.shape.constant_words(bits) for bits in block.packing.scale_bits(block.filters)]
        is_read = np.arange(2) < np.reshape(counts, (-1, 1))
        parts = [
            *(each.astype("<i8").view("<i4") if self.is_wide else each for each in starts),
            block.packing.pack(pad_to_multiple(weights * signs[:, None], block.filters), block.filters),
            *([] if self.shares_epilogue else [by_tile(epilogue.constants[filters])[:, is_read]]),
        ]
        return as_words(*(each.reshape(len(starts[0]), -1) for each in parts)).ravel()


def cheapest_filters(job: Job) -> Filters | None:
    """For `Job.shared`."""
    layer, are_nibbles = job.shared(linear_layer), job.shared(weight_format) is WeightFormat.NIBBLES
    packings = [Packing.NIBBLES] if are_nibbles else [Packing.MERGED, Packing.BYTES, Packing.HALFWORDS]
    offsets = np.zeros(layer.filters, np.int16)
    return next(_narrow(layer, layer.matrix, offsets, packings), None) or next(_wide(layer, offsets, packings), None)


def offset_filters(job: Job) -> Filters | None:
    """For `Job.shared`: bytes, for weights with a zero point. The weight of 0 that fills up a block must be one too."""
    layer, offsets = job.shared(linear_layer), job.shared(weight_offsets)
    matrix = np.pad(layer.matrix, ((0, 0), (0, 1))) - offsets[:, None]
    found = next(_narrow(layer, matrix, offsets, [Packing.MERGED, Packing.BYTES]), None)
    return found if found and found.tiles else None


def _narrow(layer: LinearLayer, matrix: Array, offsets: Array, packings: list[Packing]) -> Iterator[Filters]:
    """The arrangements with sums of 32 bits that are exact, the fastest first."""
    stairs, count = required(layer.staircase, _REQUANTIZED), layer.filters // layer.groups
    pixels = layer.geometry.out_height * layer.geometry.out_width
    # Where each weight is used only once, the epilogue's cycles count for little beside its flash.
    may_share = stairs.is_per_tensor and pixels == 1
    repays_code = pixels > 1 and pixels * layer.patch_length >= _SLIM_PRODUCTS and Packing.NIBBLES not in packings
    slim = count % FILTERS if count % FILTERS <= _SLIMMEST and repays_code else 0
    grouped = matrix.reshape(layer.groups, count, -1)[:, : count - slim]
    tiled = pad_to_multiple(grouped, FILTERS, axis=1).reshape(-1, matrix.shape[1])
    for packing in packings:
        signs = np.ones(len(tiled), np.int64) if may_share else packing.signs(tiled)
        if packing.holds(tiled * signs[:, None]):
            scale_bits = np.tile(np.pad(packing.scale_bits(count - slim), (0, slim)), layer.groups)
            if may_share and (epilogue := shared_epilogue(stairs, scale_bits)):
                yield Filters(layer, packing, slim, epilogue, offsets, shares_epilogue=True)
            if epilogue := cheapest_epilogue(stairs, scale_bits):
                signs = np.pad(
                    signs.reshape(layer.groups, -1)[:, : count - slim], ((0, 0), (0, slim)), constant_values=1
                )
                yield Filters(layer, packing, slim, replace(epilogue, signs=signs.ravel()), offsets)


def _wide(layer: LinearLayer, offsets: Array, packings: list[Packing]) -> Iterator[Filters]:
    stairs = required(layer.staircase, _REQUANTIZED)
    for packing in packings:
        is_possible = packing is not Packing.MERGED and packing.holds(layer.weights) and not layer.may_wrap_int32
        if is_possible and (epilogue := wide_epilogue(stairs, packing.scale_bits(layer.filters))):
            yield Filters(layer, packing, 0, epilogue, offsets, is_wide=True)
