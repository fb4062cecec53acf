"""Dynamically quantized layers, and those with only their weights quantized: each is the float layer with its weights.

A dynamic quantize therefore passes its floats on, with a scale of 1 and a zero point of 0.
"""

from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.frontend.onnx.converters.recurrent import recurrent
from aotc.frontend.onnx.layer import MICROSOFT, Layer, Operand, converts
from aotc.ir import Array, DType, Tensor
from aotc.ops.conversion import Cast
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Operation


@converts("DynamicQuantizeLinear")
def dynamic_quantize(layer: Layer) -> list[Operand]:
    return [layer.floats(), np.ones((), np.float32), np.zeros((), np.uint8)]


def _centered(layer: Layer, index: int, point_index: int, trailing_axes: int = 0) -> Tensor:
    """As floats, less the zero point."""
    x = layer.add(Cast(dtype=DType.FLOAT32), x) if (x := layer.tensor(index)).type.dtype.is_integer else x
    if not (layer.has(point_index) and (points := layer.constant(point_index)).any()):
        return x
    return layer.arithmetic(Operation.SUB, x, points.reshape(-1, *[1] * trailing_axes) if points.ndim == 1 else points)


@converts("MatMulInteger", "ConvInteger")
def integer_product(layer: Layer) -> Tensor:
    """The cast to float that follows has nothing left to do."""
    if all(layer.tensor(index).type.dtype.is_integer for index in (0, 1)):
        raise InputError("It is supported only after a DynamicQuantizeLinear. Quantize to the QDQ format instead.")
    if layer.code == "MatMulInteger":
        return layer.standing_for("MatMul", _centered(layer, 0, 2, 1), _centered(layer, 1, 3))
    return layer.standing_for("Conv", _centered(layer, 0, 2), _centered(layer, 1, 3, layer.tensor(1).type.rank - 1))


def _with_bias(layer: Layer, x: Tensor, index: int) -> Tensor:
    return layer.arithmetic(Operation.ADD, x, layer.floats(index)) if layer.has(index) else x


@converts(f"{MICROSOFT}.DynamicQuantizeMatMul")
def dynamic_matmul(layer: Layer) -> Tensor:
    weights = layer.arithmetic(Operation.MUL, _centered(layer, 1, 3), layer.floats(2))
    return _with_bias(layer, layer.standing_for("MatMul", layer.floats(), weights), 4)


@converts(f"{MICROSOFT}.MatMulIntegerToFloat")
def scaled_matmul(layer: Layer) -> Tensor:
    scales = layer.arithmetic(Operation.MUL, layer.floats(2), layer.floats(3))
    weights = layer.arithmetic(Operation.MUL, _centered(layer, 1, 5), scales)
    return _with_bias(layer, layer.standing_for("MatMul", _centered(layer, 0, 4, 1), weights), 6)


@converts(f"{MICROSOFT}.DynamicQuantizeLSTM", ignoring=["hidden_size"])
def dynamic_lstm(layer: Layer) -> list[Tensor]:
    """Its matrices are transposed. Their scales are for each direction, or for each gate in each direction."""

    def weights(index: int, scale_index: int) -> Array:
        stored = layer.constant(index).astype(np.float32).mT
        scales, points = (layer.constant(scale_index + each).reshape(len(stored), -1, 1) for each in (0, 1))
        return np.asarray((stored - points) * scales, np.float32)

    operands = (layer.operand(), weights(1, 8), weights(2, 10), *layer.operands[3:8])
    return recurrent(replace(layer, code="LSTM", operands=operands))


@converts(f"{MICROSOFT}.MatMulNBits", ignoring=["accuracy_level"])
def matmul_of_blocks(layer: Layer) -> Tensor:
    """Each filter is cut into blocks with a scale and a zero point each. Values fill bytes from the lowest bit."""
    depth, filters, block = (layer.attribute(name, 0) for name in ("K", "N", "block_size"))
    bits = layer.attribute("bits", 4)
    if bits not in (2, 4, 8) or block < 1 or layer.has(4):
        raise InputError("Only 2, 4 or 8 bits and blocks in order are supported. Quantize to the QDQ format instead.")

    def unpacked(data: Array) -> Array:
        layer.builder.allow_constant(data.size * 8 // bits, 4, data.size * 8 // bits)
        fields = data.reshape(filters, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
        return np.asarray(fields.reshape(filters, -1), np.float32)

    stored, scales = unpacked(layer.constant(1)).reshape(filters, -1, block), layer.constant(2).reshape(filters, -1, 1)
    points = layer.constant(3) if layer.has(3) else np.full(scales.shape, 2 ** (bits - 1), np.float32)
    points = unpacked(points) if points.dtype == np.uint8 else points.reshape(filters, -1)
    weights = ((stored - points[:, : scales.shape[1], None]) * scales).reshape(filters, -1)[:, :depth]
    x = layer.floats()
    rows = layer.reshape(x, (1, -1)) if x.type.rank == 1 else x
    product = layer.add(MatMul(transpose_b=True), rows, Tensor.constant(layer.operand_name(1), weights))
    return _with_bias(layer, layer.reshape(product, (*x.shape[:-1], filters)), 5)
