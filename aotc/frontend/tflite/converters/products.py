"""Batch matrix products and transposed convolutions."""

from tflite import Padding as PaddingMode

from aotc.errors import InputError
from aotc.frontend.tflite.converters.linear import accumulator, as_convolved, finish_sums, read_weights
from aotc.frontend.tflite.converters.window import read_window
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import DType, Tensor
from aotc.ops.fixed_point import Rounding
from aotc.ops.matmul import MatMul
from aotc.ops.transposed import ConvTranspose


@converts("BATCH_MATMUL", ignoring=["asymmetric_quantize_inputs"])  # float inputs stay float
def batch_matmul(layer: Layer) -> Tensor:
    a, b = layer.input(0), layer.weights(1, layer.input(0))
    output = None if a.type.dtype is DType.FLOAT32 else layer.output_quant()
    op = MatMul(
        transpose_a=bool(layer.option("adj_x")),
        transpose_b=bool(layer.option("adj_y")),
        rounding=Rounding.REDUCED if a.type.dtype is DType.INT16 else Rounding.DOUBLE,
        scale=output.scale if output else None,
        zero_point=output.zero_point if output else 0,
    )
    return layer.as_declared(layer.add(op, a, b))


@converts("TRANSPOSE_CONV")
def transpose_conv(layer: Layer) -> Tensor:
    """TFLite Micro goes by the output's stored shape, which is all there is if the operand is no constant."""
    shape = layer.integers(0) if layer.input(0).is_constant or layer.output().open_axes else layer.output().shape
    (x, weights), bias_index = as_convolved(layer, layer.input(2), read_weights(layer, layer.input(2))), 3
    if len(shape) != 4 or weights.type.rank != 4:
        raise InputError("Its output and its weights must have four axes.")
    window = read_window(layer, x, weights.shape[1:3])
    crop = []
    for length, wanted, size, stride in zip(x.shape[1:3], shape[1:3], window.size, window.strides, strict=True):
        # The padding before is that of the convolution from the output's shape; the shape then decides the rest.
        is_same = layer.option("padding") == PaddingMode.SAME
        before = max(0, (wanted - 1) // stride * stride + size - wanted) // 2 if is_same else 0
        crop.append((before, (length - 1) * stride + size - before - wanted))
    op = ConvTranspose(strides=window.strides, crop=tuple(crop), accumulator=accumulator(layer, x, bias_index))
    return finish_sums(layer, layer.add(op, x, weights), bias_index)
