"""Writes model.onnx: a convolution, then a Resampler that leaves PyTorch as one node. Needs torch and onnxscript."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional


def resample(data: torch.Tensor, warp: torch.Tensor) -> torch.Tensor:
    """`data` is NCHW, `warp` holds (x, y) in pixels, and the result has its channels last."""
    batch, channels, height, width = data.shape
    if torch.onnx.is_in_onnx_export():
        shape = (batch, *warp.shape[1:3], channels)
        return torch.onnx.ops.symbolic("example::Resampler", (data, warp), dtype=data.dtype, shape=shape, version=1)
    grid = 2 * warp / torch.tensor([width - 1, height - 1]) - 1
    return functional.grid_sample(data, grid, align_corners=True).permute(0, 2, 3, 1)


def quantized(x: torch.Tensor, scale: float, zero_point: int = 0) -> torch.Tensor:
    """Rounds to int8, as in quantization-aware training. It is exported as QuantizeLinear and DequantizeLinear."""
    return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, -128, 127)


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, image: torch.Tensor, warp: torch.Tensor) -> torch.Tensor:
        weights = quantized(self.conv.weight, 0.002)
        features = functional.conv2d(quantized(image, 0.02), weights, self.conv.bias, padding=1)
        return quantized(resample(quantized(features.relu(), 0.01, -128), quantized(warp, 1 / 16, -64)), 0.008, -128)


if __name__ == "__main__":
    torch.manual_seed(0)
    example = torch.randn(1, 3, 8, 10), torch.rand(1, 6, 5, 2) * 8
    program = torch.onnx.export(Net().eval(), example, input_names=["image", "warp"], output_names=["samples"])
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(Path(__file__).with_name("model.onnx"))
