"""3x3 convolutions with 2.25 times fewer multiplications, for 3.6 times the weights."""

from dataclasses import dataclass

import numpy as np

from aotc.ir import Array
from aotc.kernels.code import Call, Int8s, Int32s, Struct, define
from aotc.kernels.contract import Job, require, required
from aotc.kernels.gemm.winograd import POSITIONS, SCALE_BITS, winograd
from aotc.kernels.geometry import Geometry
from aotc.kernels.packing import pad_to_multiple
from aotc.ops.linear import Conv2D
from aotc.targets.armv7em import winograd_transforms as transforms
from aotc.targets.armv7em.frames import REACH
from aotc.targets.armv7em.linear import DRIVER_FRAME_BYTES, HERE, DspLinear, as_words, function_type, starting_sums
from aotc.targets.armv7em.products import FILTERS
from aotc.targets.armv7em.requantize import cheapest_epilogue

_COLUMNS = 2 * transforms.ABREAST


@dataclass(frozen=True, kw_only=True, eq=False)
class DspWinogradParams(Struct):
    geometry: Geometry
    record_bytes: int
    weights: Int32s
    words: int
    padding: Int8s  # six pixels of zero points


class DspWinograd(DspLinear):
    computes = (Conv2D,)
    lead = 1
    row_multiple = 2

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.winograd = job.shared(winograd)
        geometry, channels, filters = self.geometry, self.geometry.channels, self.layer.filters
        require(channels >= 4, "The channels fill a word.")
        require(4 * max(transforms.record_bytes(channels), filters) <= REACH, "Offsets reach four records or outputs.")
        require(geometry.out_width >= _COLUMNS, f"The output is at least {_COLUMNS} pixels wide.")
        epilogue = cheapest_epilogue(self.stairs, np.full(filters, SCALE_BITS))
        self.epilogue = required(epilogue, "A high-word formula gives the results.")
        self.multiply = transforms.Multiply(channels, filters, self.epilogue.shape)
        self.span = (_COLUMNS + 2) * channels
        self.edges = bool(geometry.pad_left) + bool(geometry.pad_right)
        self.scratch_bytes = POSITIONS * transforms.record_bytes(channels) + 4 * self.span * bool(self.edges)
        weight_bytes = -(-filters // FILTERS) * POSITIONS * self.multiply.blocks * transforms.BLOCK.weight_bytes
        self.extra_flash_bytes = weight_bytes - self.layer.weights.size

    def cycles(self, rows: int) -> float:
        group = 380 + 360 * -(-self.geometry.channels // 4) + self.multiply.cycles
        row = -(-self.geometry.out_width // _COLUMNS) * group + self.edges * (300 + 5 * self.span)
        return self.entry.cycles(rows) + -(-rows // 2) * row

    def emit(self) -> Call:
        channels, weights = self.geometry.channels, self._packed()
        parameters = DspWinogradParams(
            geometry=self.geometry,
            record_bytes=transforms.record_bytes(channels),
            weights=weights,
            words=weights.size,
            padding=self.padding(self.span),
        )
        driver = define(
            HERE / "winograd_rows.c.j2",
            "aotc_dsp_winograd_rows",
            frame_bytes=DRIVER_FRAME_BYTES,
            Params=DspWinogradParams,
            Geometry=Geometry,
            transform_t=function_type("aotc_winograd_transform_function", transforms.TRANSFORM_PARAMETERS),
            multiply_t=function_type("aotc_winograd_multiply_function", transforms.MULTIPLY_PARAMETERS),
        )
        parts = [transforms.transform(channels, adds) for adds in (True, False)]
        return self.entry.call(driver, [*parts, self.multiply.definition()], parameters)

    def _packed(self) -> Array:
        filters = self.layer.filters
        weights = pad_to_multiple(transforms.in_record_order(self.winograd.weights).reshape(filters, -1), FILTERS)
        products = transforms.BLOCK.packing.pack(weights)
        constants = np.column_stack([starting_sums(self.layer, self.epilogue), self.epilogue.constants])
        padded = pad_to_multiple(constants, FILTERS)
        words = as_words(products, padded.reshape(len(products), -1)).ravel()
        return words[: words.size - padded.size + constants.size]


KERNELS = [DspWinograd]
