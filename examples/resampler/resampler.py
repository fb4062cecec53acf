"""A custom operator: samples an image at run-time coordinates, blending the four nearest pixels.

aotc verify model.onnx --plugin resampler.py --target cortex-m4
"""

from dataclasses import dataclass

import numpy as np

from aotc.plugin import CustomOp, DType, TensorType, Value, requires

FRACTION_BITS = 8  # of a coordinate


@dataclass(frozen=True, kw_only=True)
class Resampler(CustomOp):
    """`output[n, i, j, :]` is `data` at the pixel coordinates `warp[n, i, j] = (x, y)`. Outside it is zero."""

    name = "resampler"
    onnx = "example.Resampler"
    tflite = "Resampler"
    # Only `data` is an image that the model may hold as NCHW. `warp` and the output stay as the model has them.
    nhwc_inputs = ("data",)

    @requires("The data and the warp are quantized to 8 bits, and have rank 4.")
    def _are_quantized(self, data: TensorType, warp: TensorType) -> bool:
        return all(each.dtype is DType.INT8 and each.is_per_tensor and each.rank == 4 for each in (data, warp))

    @requires("The warp has the data's batch and two coordinates, in steps of at most 64 pixels.")
    def _warp_fits(self, data: TensorType, warp: TensorType) -> bool:
        return (warp.shape[0], warp.shape[3]) == (data.shape[0], 2) and warp.scale <= 64

    def infer(self, data: TensorType, warp: TensorType) -> TensorType:
        return self.result_type(data, (*warp.shape[:3], data.shape[3]))

    def warp_step(self, warp: TensorType) -> int:
        """One step of the warp, in 65536ths of a pixel."""
        return round(warp.scale * 2**16)

    def gain(self, data: TensorType, warp: TensorType) -> int:
        """From steps of the data to steps of the output, in 65536ths."""
        return round(data.scale / self.infer(data, warp).scale * 2**16)

    def reference(self, data: Value, warp: Value) -> np.ndarray:
        image, one = data.centered, 1 << FRACTION_BITS
        corner, fraction = np.divmod(warp.centered * self.warp_step(warp.type) >> (16 - FRACTION_BITS), one)
        batch, total = np.arange(len(image)).reshape(-1, 1, 1), 0
        for offset in ((0, 0), (1, 0), (0, 1), (1, 1)):
            place, size = corner + offset, (image.shape[2], image.shape[1])
            weight = (np.where(offset, fraction, one - fraction) * ((place >= 0) & (place < size))).prod(-1)
            total += weight[..., None] * image[batch, place[..., 1] % size[1], place[..., 0] % size[0]]
        steps = (total * self.gain(data.type, warp.type) + 2**31) >> 32
        return np.clip(steps + self.infer(data.type, warp.type).zero_point, -128, 127)

    def scratch_bytes(self, data: TensorType, warp: TensorType) -> int:
        return 4 * data.shape[3]

    c_template = """
        {% set batch, height, width, channels = data.shape %}
        {% set points = warp.shape[1] * warp.shape[2] %}
        int32_t *const totals = scratch;
        for (int point = 0; point < {{ batch * points }}; point++) {
            const int8_t *const image = data + point / {{ points }} * {{ height * width * channels }};
            const int32_t x = (warp[2 * point] - {{ warp.zero_point }}) * {{ op.warp_step(warp) }} >> 8;
            const int32_t y = (warp[2 * point + 1] - {{ warp.zero_point }}) * {{ op.warp_step(warp) }} >> 8;
            for (int c = 0; c < {{ channels }}; c++) totals[c] = 0;
            for (int corner = 0; corner < 4; corner++) {
                const int32_t column = (x >> 8) + (corner & 1), row = (y >> 8) + (corner >> 1);
                if (column < 0 || column >= {{ width }} || row < 0 || row >= {{ height }}) continue;
                const int32_t across = corner & 1 ? x & 255 : 256 - (x & 255);
                const int32_t down = corner >> 1 ? y & 255 : 256 - (y & 255);
                const int8_t *const pixel = image + (row * {{ width }} + column) * {{ channels }};
                for (int c = 0; c < {{ channels }}; c++)
                    totals[c] += across * down * (pixel[c] - {{ data.zero_point }});
            }
            for (int c = 0; c < {{ channels }}; c++) {
                const int64_t steps = ((int64_t)totals[c] * {{ op.gain(data, warp) }} + 0x80000000) >> 32;
                const int64_t value = steps + {{ output.zero_point }};
                output[point * {{ channels }} + c] = (int8_t)(value < -128 ? -128 : value > 127 ? 127 : value);
            }
        }
    """
