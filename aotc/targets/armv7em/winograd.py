"""3x3 convolutions with 2.25 times fewer multiplications, for 3.6 times the weights."""

from functools import partial

import numpy as np

from aotc.asm import Routine
from aotc.asm.armv7em import ARMV7EM, REACH
from aotc.ir import Array
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.tiles import GemmTile
from aotc.kernels.gemm.winograd import ABREAST, ORDER, SCALE_BITS, WinogradBlocks, winograd
from aotc.kernels.linear_tiles import LinearTile
from aotc.kernels.packing import pad_to_multiple
from aotc.ops.linear import Conv2D
from aotc.targets.armv7em.gemm_products import FILTERS
from aotc.targets.armv7em.linear import ALL_BUT_NIBBLES, DspLinear, as_words, starting_sums
from aotc.targets.armv7em.requantize import cheapest_epilogue, levelled
from aotc.targets.armv7em.winograd_products import BLOCK, Multiply, multiply
from aotc.targets.armv7em.winograd_transforms import in_record_order, transform


class DspWinograd(DspLinear):
    def __init__(self, job: Job, tile: LinearTile, windows: WinogradBlocks) -> None:
        self.winograd = job.shared(winograd)
        super().__init__(job, tile, windows)
        require(self.geometry.channels >= 4, "The channels fill a word.")
        require(4 * max(windows.records.pitch, self.filters) <= REACH, "Offsets reach four records or outputs.")
        epilogue = cheapest_epilogue(self.stairs, np.full(self.filters, SCALE_BITS))
        self.epilogue = levelled(required(epilogue, "A high-word formula gives the results."), self.stairs)
        self.shape = Multiply(windows.records, self.filters, self.epilogue.shape)
        self.extra_flash_bytes = self.shape.weight_bytes - self.layer.weights.size

    def generate(self) -> Routine:
        return multiply(self.shape)

    def constants(self, filters: Array) -> Array:
        weights = in_record_order(self.winograd.weights[:, ORDER][:, :, ORDER]).reshape(self.filters, -1)
        products, constants = BLOCK.packing.pack(pad_to_multiple(weights, FILTERS)), self.epilogue.constants
        biases, padded = (
            pad_to_multiple(each, FILTERS) for each in (starting_sums(self.layer, self.epilogue), constants)
        )
        words = as_words(biases.reshape(len(products), -1), products, padded.reshape(len(products), -1)).ravel()
        return words[: words.size - padded.size + constants.size]


TILES = [
    GemmTile(
        isa=ARMV7EM,
        generator=DspWinograd,
        computes=(Conv2D,),
        pixels=4 * ABREAST,
        channels=FILTERS,
        weights=ALL_BUT_NIBBLES,
        windows=(partial(WinogradBlocks, transform=transform),),
    )
]
