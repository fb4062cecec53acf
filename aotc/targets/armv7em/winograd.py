"""3x3 convolutions with 2.25 or 3 times fewer multiplications, for 3.6 or 5.3 times the weights."""

from functools import partial

import numpy as np

from aotc.asm import Routine
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.winograd import winograd
from aotc.kernels.gemm.winograd_blocks import ABREAST, FOUR, TWO, WinogradBlocks
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import pad_to_multiple
from aotc.ops.linear import Conv2D
from aotc.targets.armv7em.gemm_products import FILTERS
from aotc.targets.armv7em.linear import ALL_BUT_NIBBLES, DspLinear, as_words, starting_sums
from aotc.targets.armv7em.requantize import cheapest_epilogue, levelled
from aotc.targets.armv7em.winograd_products import BLOCK, MOST_POINTERS, Multiply, multiply, scale_bits
from aotc.targets.armv7em.winograd_transforms import in_record_order, transform


class DspWinograd(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: WinogradBlocks) -> None:
        job.shared(winograd)
        super().__init__(job, tile, windows)
        require(self.geometry.channels >= 4, "The channels fill a word.")
        records, bits = windows.records, scale_bits(windows.records)
        is_reached = records.positions <= MOST_POINTERS * (REACH // records.pitch)
        require(is_reached and windows.columns * self.filters <= REACH, "Offsets reach the records and the outputs.")
        require(self.stairs.reach(bits).max() < 2**31, f"Any sum fits int32 with {bits} more bits.")
        epilogue = cheapest_epilogue(self.stairs, np.full(self.filters, bits))
        self.epilogue = levelled(required(epilogue, "A high-word formula gives the results."), self.stairs)
        self.shape = Multiply(records, self.filters, self.epilogue.shape)
        self.extra_flash_bytes = self.shape.weight_bytes - self.layer.weights.size

    def generate(self) -> Routine:
        return multiply(self.shape)

    def constants(self, filters: Array) -> Array:
        records = self.shape.records
        weights = in_record_order(records.transformed(self.layer.weights)).reshape(self.filters, -1)
        starts = starting_sums(self.layer, self.epilogue) * (records.scale >> scale_bits(records))
        products, constants = BLOCK.packing.pack(pad_to_multiple(weights, FILTERS)), self.epilogue.constants
        biases, padded = (pad_to_multiple(each, FILTERS) for each in (starts, constants))
        words = as_words(biases.reshape(len(products), -1), products, padded.reshape(len(products), -1)).ravel()
        return words[: words.size - padded.size + constants.size]


TILES = [
    GemmTile(
        isa=ARMV7EM,
        generator=DspWinograd,
        computes=(Conv2D,),
        pixels=ABREAST * TWO.outputs * across.outputs,
        channels=FILTERS,
        weights=ALL_BUT_NIBBLES,
        windows=(partial(WinogradBlocks, transform=transform),),
    )
    for across in (TWO, FOUR)
]
