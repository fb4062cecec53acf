"""The driver of depthwise convolutions and pools. It lists a pointer for each tap, so that assembly needs no edges."""

from dataclasses import dataclass, replace

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Call, Definition, Int32s, Struct, Untyped, define
from aotc.kernels.geometry import Geometry
from aotc.targets.armv7em.linear import DRIVER_FRAME_BYTES, HERE, Entry, function_type

# Byte i of tap t is `taps[t][i]`, and the next pixel's first is `skip` further than this one's last.
PARAMETERS = (
    "const int32_t *weights",
    "const int8_t *const *taps",
    "int8_t *out",
    "int pixels",
    "int whole_bytes",
    "int skip",
)
_PADDING_BYTES = 256  # the most flash to spend on runs along the top and the bottom


@dataclass(frozen=True, kw_only=True, eq=False)
class DspTapParams(Struct):
    geometry: Geometry  # with its channels in bytes
    element_bytes: int
    inner_first: int
    inner_end: int
    multiplier: int
    weights: Int32s
    copy_words: int  # for one filter of each channel
    padding: Untyped
    padded_run: int  # the pixels of a run for which there is enough of that


@dataclass(frozen=True)
class TapTable:
    geometry: Geometry
    dtype: DType
    padding_value: int

    @property
    def scratch_bytes(self) -> int:
        return 4 * self.geometry.taps

    def cycles(self, pixel_cycles: float) -> float:
        """For an average row. `pixel_cycles` is for one filter of each channel."""
        g, inner = self.geometry, len(self._inner_columns)
        padded_share = min(1, (g.pad_top + g.pad_bottom) / g.stride_y / g.out_height)
        tables = g.out_width - inner + bool(inner) * (1 + padded_share * ((inner - 1) // self._padded_run))
        table = 50 + 20 * g.kernel_height + 9 * g.taps + 55 * self._multiplier
        return 40 + tables * table + g.out_width * self._multiplier * pixel_cycles

    def call(self, entry: Entry, micro_kernel: Definition, weights: Array | None = None) -> Call:
        """`weights[filter of each channel, word]`."""
        g, size, inner = self.geometry, self.dtype.size, self._inner_columns
        padded_pixels = g.is_padded * ((self._padded_run - 1) * g.stride_x + 1)
        parameters = DspTapParams(
            geometry=replace(g, channels=g.channels * size, out_channels=g.out_channels * size),
            element_bytes=size,
            inner_first=inner.start,
            inner_end=inner.stop,
            multiplier=self._multiplier,
            weights=np.zeros(1, np.int32) if weights is None else weights.ravel(),
            copy_words=0 if weights is None else weights.shape[1],
            padding=np.full(padded_pixels * g.channels, self.padding_value, self.dtype.numpy),
            padded_run=self._padded_run,
        )
        driver = define(
            HERE / "tap_rows.c.j2",
            "aotc_dsp_tap_rows",
            frame_bytes=DRIVER_FRAME_BYTES,
            Params=DspTapParams,
            Geometry=Geometry,
            taps_t=function_type("aotc_taps_function", PARAMETERS),
        )
        return entry.call(driver, [micro_kernel], parameters)

    @property
    def _multiplier(self) -> int:
        return self.geometry.out_channels // self.geometry.channels

    @property
    def _inner_columns(self) -> range:
        """The output pixels whose windows cross neither the left edge nor the right."""
        g = self.geometry
        end = (g.width + g.pad_left - (g.kernel_width - 1) * g.dilation_x - 1) // g.stride_x + 1
        return range(-(-g.pad_left // g.stride_x), min(end, g.out_width))

    @property
    def _padded_run(self) -> int:
        g = self.geometry
        most = _PADDING_BYTES // (g.stride_x * g.channels * self.dtype.size) if g.pad_top or g.pad_bottom else 1
        return max(1, min(most, len(self._inner_columns)))
