"""From a camera's frame to a model's picture."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from aotc.ir import Array, DType, Op, RowSpans, Shape, TensorType, Value, requires
from aotc.ops.resample import Resize, Taps, weight_bits

WEIGHT_BITS = 11
LUMA_BITS, LUMA = 14, (4899, 9617, 1868)  # of red, green and blue, from ITU-R BT.601


class PixelFormat(StrEnum):
    RGB565 = "rgb565"  # the low byte first, as a uint16_t is on these cores
    RGB565_BE = "rgb565be"
    RGB888 = "rgb888"
    GRAYSCALE = "grayscale"
    YUV422 = "yuv422"  # Y, U, Y, V
    UYVY = "uyvy"

    @property
    def pixel_bytes(self) -> int:
        return {PixelFormat.RGB888: 3, PixelFormat.GRAYSCALE: 1}.get(self, 2)

    @property
    def gray_byte(self) -> int | None:
        """Which of a pixel's bytes is its brightness, if that is all that is read."""
        return {PixelFormat.GRAYSCALE: 0, PixelFormat.YUV422: 0, PixelFormat.UYVY: 1}.get(self)

    def unpack(self, frame: Array) -> Array:
        """From bytes along the last axis to red, green and blue, or to gray. The bits that a format lacks are zero."""
        values = frame.astype(np.int64)
        if self.gray_byte is not None:
            return values[..., [self.gray_byte]]
        if self is PixelFormat.RGB888:
            return values
        word: Array = values @ ([1, 256] if self is PixelFormat.RGB565 else [256, 1])
        return np.stack([word >> 8 & 0xF8, word >> 3 & 0xFC, word << 3 & 0xF8], axis=-1)

    def pack(self, rgb: Array) -> Array:
        """The frame that a sensor would give of a picture, but with no colour in YUV."""
        values = rgb.astype(np.int64)
        if self.gray_byte is not None:
            values = np.where(np.arange(self.pixel_bytes) == self.gray_byte, luma(values), 128)
        elif self is not PixelFormat.RGB888:
            word = (values >> [3, 2, 3]) @ [1 << 11, 1 << 5, 1]
            values = word[..., None] >> ([0, 8] if self is PixelFormat.RGB565 else [8, 0])
        return values.astype(np.uint8)


def luma(rgb: Array) -> Array:
    return np.asarray((np.asarray(rgb @ LUMA, np.int64) + (1 << LUMA_BITS - 1)) >> LUMA_BITS)[..., None]


def centre_crop(frame: Shape, picture: Shape) -> list[range]:
    """The rows and columns of the largest part of a frame that has a picture's proportions, to the nearest pixel."""
    lengths = (
        max(1, (2 * frame[1 - axis] * picture[axis] + picture[1 - axis]) // (2 * picture[1 - axis])) for axis in (0, 1)
    )
    kept = [min(whole, length) for whole, length in zip(frame, lengths, strict=True)]
    return [range((whole - length) // 2, (whole + length) // 2) for whole, length in zip(frame, kept, strict=True)]


@dataclass(frozen=True, kw_only=True)
class DecodeFrame(Op):
    """Takes the bytes `[1, height, width, bytes of a pixel]` of a frame to an NHWC picture of `size`.

    The frame is cropped about its centre to the picture's proportions, and resized bilinearly between pixel centres.
    The result is the pixel's value less 128, as plain int8. Colour becomes gray by BT.601, and gray is repeated for
    three `channels`.
    """

    name = "decode_frame"
    format: PixelFormat
    size: Shape
    channels: int

    @requires("The frame is plain uint8 [1, height, width, bytes of a pixel], and under 8,192 pixels high and wide.")
    def _is_frame(self, frame: TensorType) -> bool:
        is_bytes = frame.dtype is DType.UINT8 and frame.quant is None and frame.rank == 4
        return is_bytes and frame.shape[::3] == (1, self.format.pixel_bytes) and max(frame.shape) < 1 << 13

    @requires("The picture has a positive height and width, and 1 or 3 channels. From YUV it has 1.")
    def _is_picture(self, frame: TensorType) -> bool:
        is_yuv = self.format in (PixelFormat.YUV422, PixelFormat.UYVY)
        return len(self.size) == 2 and min(self.size) > 0 and self.channels in ((1,) if is_yuv else (1, 3))

    def taps(self, frame: TensorType) -> list[Taps]:
        """Of the rows and of the columns: two neighbours, or one pixel where no other has any weight."""
        crop = centre_crop(frame.shape[1:3], self.size)
        cropped, found = frame.with_shape((1, *map(len, crop), 1)), []
        for taps, kept in zip(Resize(size=self.size).taps(cropped), crop, strict=True):
            places = np.rint((taps.indices * taps.weights).sum(1) / 2 ** (weight_bits(frame) - WEIGHT_BITS))
            first, share = np.divmod(places.astype(np.int64), 1 << WEIGHT_BITS)
            if not share.any():
                found.append(Taps(kept.start + first[:, None], np.full((len(first), 1), 1 << WEIGHT_BITS)))
                continue
            is_last = first == len(kept) - 1
            first, share = kept.start + first - is_last, share + (is_last << WEIGHT_BITS)
            found.append(Taps(np.stack([first, first + 1], 1), np.stack([(1 << WEIGHT_BITS) - share, share], 1)))
        return found

    def infer(self, frame: TensorType) -> TensorType:
        return TensorType((1, *self.size, self.channels), DType.INT8)

    def evaluate(self, frame: Value) -> Array:
        blend = self.format.unpack(frame.data)
        blend = luma(blend) if blend.shape[-1] > self.channels else blend
        for axis, taps in enumerate(self.taps(frame.type), 1):
            blend = taps.blend(blend, axis)
        pixels = (blend + (1 << 2 * WEIGHT_BITS - 1)) >> 2 * WEIGHT_BITS
        return np.broadcast_to(pixels - 128, self.infer(frame.type).shape)

    def rows_needed(self, frame: TensorType) -> tuple[RowSpans, ...]:
        rows = self.taps(frame)[0].indices
        return (RowSpans(rows[:, 0], rows[:, -1] + 1),)
