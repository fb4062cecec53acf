"""Depthwise convolutions in plain C99."""

from pathlib import Path

from aotc.ir import Array
from aotc.kernels.code import POINTER_BYTES, Call
from aotc.kernels.contract import Job, require
from aotc.kernels.float_linear import FloatLinear
from aotc.kernels.linear import LinearLayer
from aotc.kernels.packing import pad_to_multiple
from aotc.kernels.portable_linear import FILTERS, PortableLinear
from aotc.ops.linear import Conv

HERE = Path(__file__).parent


class PortableDepthwise(PortableLinear):
    """A pixel's taps are listed as pointers, padding as a pixel of zero points, and meet four filters at a time."""

    computes = (Conv,)
    lead = 0

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.layer.is_depthwise, "The layer is depthwise.")
        padding_bytes = self.geometry.is_padded * self.geometry.channels * self.layer.input.type.dtype.size
        self.scratch_bytes = self.geometry.taps * POINTER_BYTES + padding_bytes

    def cycles(self, rows: int) -> float:
        taps, filters = self.geometry.taps, self.layer.filters
        per_pixel = 20 * taps + filters * (5 * taps + self.finishing_cycles)
        return 60 + self.geometry.channels + rows * self.geometry.out_width * per_pixel

    def emit(self) -> Call:
        is_regular = _is_regular(self.layer)
        stem = "aotc_depthwise" if is_regular else "aotc_depthwise_any"
        return self.call(HERE / "depthwise.c.j2", stem, _packed(self.layer), is_regular=is_regular)


class FloatDepthwise(FloatLinear):
    computes = (Conv,)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        require(self.layer.is_depthwise, "The layer is depthwise.")

    def cycles(self, rows: int) -> float:
        per_filter = 6 * self.geometry.kernel_height + 7 * self.geometry.taps + 20
        return 60 + rows * self.geometry.out_width * (40 + self.layer.filters * per_filter)

    def emit(self) -> Call:
        is_regular = _is_regular(self.layer)
        name = "aotc_float_depthwise" if is_regular else "aotc_float_depthwise_any"
        return self.call(HERE / "float_depthwise.c.j2", name, _packed(self.layer), is_regular=is_regular)


def _is_regular(layer: LinearLayer) -> bool:
    """Whether each tile's filters read as many neighbouring channels."""
    return layer.filters == layer.groups and layer.filters % FILTERS == 0


def _packed(layer: LinearLayer) -> Array:
    return pad_to_multiple(layer.matrix, FILTERS).reshape(-1, FILTERS, layer.patch_length).transpose(0, 2, 1)


KERNELS = [PortableDepthwise, FloatDepthwise]
