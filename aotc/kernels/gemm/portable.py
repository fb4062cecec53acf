"""Convolutions and dense layers in plain C99."""

from functools import partial
from pathlib import Path

from aotc.ir import Array
from aotc.kernels.code import Call, c_type, define
from aotc.kernels.contract import Job, require
from aotc.kernels.float_linear import FloatLinear
from aotc.kernels.geometry import Geometry
from aotc.kernels.linear import LinearLayer
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.portable_linear import FILTERS, PortableLinear

HERE = Path(__file__).parent


class PortableMatrix(PortableLinear):
    """Each pixel's patch is gathered into a vector, unless it is one already, and meets four filters at a time."""

    def __init__(self, job: Job, pixels: int) -> None:
        super().__init__(job)
        require(not self.layer.is_depthwise, "The layer is not depthwise.")
        self.pixels = pixels
        self.lead = self.geometry.lead(pixels)
        self.gathers = not self.geometry.is_pointwise
        self.scratch_bytes = self.gathers * pixels * self.layer.patch_length * self.layer.input.type.dtype.size

    def cycles(self, rows: int) -> float:
        layer, tiles = self.layer, -(-rows * self.geometry.out_width // self.pixels)
        gathering = self.gathers * layer.groups * (30 * self.geometry.kernel_height + layer.patch_length)
        blocks = layer.groups * -(-layer.filters // layer.groups // FILTERS)
        products = blocks * (20 + layer.patch_length * (FILTERS * self.pixels + FILTERS + self.pixels + 4))
        return 60 + tiles * (products + self.pixels * (40 + gathering + layer.filters * self.finishing_cycles))

    def emit(self) -> Call:
        dtype, stem = self.layer.input.type.dtype, f"aotc_matrix_{FILTERS}x{self.pixels}"
        if self.pixels == 1 and not self.gathers:  # a dense layer, which would carry the gather unused
            gather, stem = None, f"{stem}_in_place"
        else:
            gather = define(
                HERE / "gather.c.j2", f"aotc_gather_{dtype}", frame_bytes=112, Geometry=Geometry, input_t=c_type(dtype)
            )
        return self.call(HERE / "matrix.c.j2", stem, _packed(self.layer), PIXELS=self.pixels, gather=gather)


class FloatMatrix(FloatLinear):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(not self.layer.is_depthwise, "The layer is not depthwise.")

    def cycles(self, rows: int) -> float:
        layer = self.layer
        blocks = layer.groups * -(-layer.filters // layer.groups // FILTERS)
        products = blocks * (30 * self.geometry.kernel_height + layer.patch_length * (4 * FILTERS + 5))
        return 60 + rows * self.geometry.out_width * (50 + products + 20 * layer.filters)

    def emit(self) -> Call:
        return self.call(HERE / "float_matrix.c.j2", "aotc_float_matrix", _packed(self.layer))


def _packed(layer: LinearLayer) -> Array:
    """As `[tile, patch_length, filter in the tile]`, with no tile across two groups."""
    grouped = pad_to_multiple(layer.matrix.reshape(layer.groups, -1, layer.patch_length), FILTERS, axis=1)
    return grouped.reshape(-1, FILTERS, layer.patch_length).transpose(0, 2, 1)


KERNELS = [partial(PortableMatrix, pixels=2), partial(PortableMatrix, pixels=1), FloatMatrix]
