"""Convolutions and dense layers."""

from functools import partial

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call
from aotc.kernels.contract import Job, require
from aotc.kernels.linear import LinearKernel
from aotc.targets.helium.product import Product, product_routine
from aotc.targets.helium.requantize import SUM_LANES, as_bytes, epilogue_of
from aotc.targets.helium.weights import Packing
from aotc.targets.helium.windows import STRIP_BUDGETS, Pixels, product_windows


class HeliumMatrix(LinearKernel):
    lead = 0

    def __init__(self, job: Job, abreast: int, strip_budget: int | None) -> None:
        """It takes so many pixels `abreast`. Without a budget for strips, it reads windows where they are."""
        super().__init__(job)
        layer, self.epilogue = self.layer, job.shared(epilogue_of)
        require(not layer.is_depthwise, "The layer is not depthwise.")
        packing = Packing.of(layer)
        has_offsets = packing is Packing.HALFWORDS
        require(abreast == 1 or not has_offsets, "The weights fit bytes.")
        x, y = layer.input.type, layer.output.type
        pixels = Pixels(x.dtype.size, y.dtype.size, x.zero_point, layer.groups, abreast)
        self.windows = product_windows(self.geometry, pixels, strip_budget)
        self.scratch_bytes, self.row_multiple = self.windows.scratch_bytes, self.windows.row_multiple
        epilogue_shape = self.epilogue.shape(
            may_be_scalar=abreast == 1 and not has_offsets
        )  # which takes two more registers
        self.product = Product(
            self.windows.walk, epilogue_shape, Packing.BYTES if has_offsets else packing, has_offsets
        )

    def cycles(self, rows: int) -> float:
        return self.windows.cycles(rows, product_routine(self.product))

    def emit(self) -> Call:
        tiles, per_group = self.windows.walk.tiles(SUM_LANES), self.windows.walk.channels
        groups = [self._constants(tiles + group * per_group) for group in range(self.layer.groups)]
        return self.windows.call(product_routine(self.product), np.concatenate(groups))

    def _constants(self, filters: Array) -> Array:
        """For `filters[tile, lane]`. Weights that had a zero point span 256 values, so an offset makes them bytes."""
        layer, product = self.layer, self.product
        matrix = self.windows.in_tap_order(layer.weights).reshape(layer.filters, -1)
        offsets = np.clip(0, matrix.max(axis=1) - 127, matrix.min(axis=1) + 128).astype(np.int16)
        words = [layer.folded_bias, *[offsets] * product.has_offsets]
        parts = [
            *product.pack((matrix - offsets[:, None])[filters]),
            *(as_bytes(each[filters], np.int32) for each in words),
            *self.epilogue.lanes(product.epilogue_shape, filters),
        ]
        return np.concatenate([self.epilogue.header(product.epilogue_shape), np.hstack(parts).ravel()])


KERNELS = [
    partial(HeliumMatrix, abreast=abreast, strip_budget=budget)
    for abreast in (1, 2)
    for budget in (None, *STRIP_BUDGETS)
]
