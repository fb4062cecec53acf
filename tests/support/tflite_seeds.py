"""Tiny TFLite models that between them have every family of operator, for the fuzzer to start from."""

import numpy as np

from tests.support.tflite_models import RELU, RELU6, TfliteModel, random_array
from tests.support.tflite_stateful import lstm, running_window, svdf

_STRIDES = {"stride_h": 2, "stride_w": 1}
_POOL = {"filter_height": 2, "filter_width": 3, **_STRIDES}
_ITSELF, _INDICES = object(), object()  # as operands: the input again, and a second input of int32


def _weighted(*shape, filter_axis=0):
    weights, scales = random_array(np.random.default_rng(0), shape, "int8"), [0.01, 0.02]
    return [{"data": weights, "scale": scales, "axis": filter_axis}, {"data": [7, -90], "scale": [0.001, 0.002]}]


# Each has an operator, its operands after an int8[1,4,3,2] image, its options, and its output if that is another kind.
_LAYERS = [
    ("CONV_2D", _weighted(2, 2, 2, 2), {**_STRIDES, "dilation_w_factor": 2, "fused_activation_function": RELU6}, 0.3),
    ("DEPTHWISE_CONV_2D", _weighted(1, 3, 3, 2, filter_axis=3), {**_STRIDES, "depth_multiplier": 1}, 0.3),
    ("FULLY_CONNECTED", _weighted(2, 12), {"fused_activation_function": RELU}, 0.3),
    ("AVERAGE_POOL_2D", [], _POOL, None),
    ("MAX_POOL_2D", [], _POOL, None),
    ("ADD", [_ITSELF], {"fused_activation_function": RELU}, 0.3),
    ("SUB", [{"data": np.int8([3, 50]), "scale": 0.02}], {"fused_activation_function": RELU}, 0.3),
    ("MUL", [_ITSELF], {"fused_activation_function": RELU}, 0.3),
    ("PRELU", [{"data": np.int8([3, 50]), "scale": 0.02}], {}, 0.3),
    ("LESS", [_ITSELF], {}, ("bool",)),
    ("SOFTMAX", [], {"beta": 1.0}, ("int8", 2**-8, -128)),
    ("LOGISTIC", [], {}, ("int8", 2**-8, -128)),
    ("L2_NORMALIZATION", [], {}, 2**-7),
    ("LEAKY_RELU", [], {"alpha": 0.2}, 0.3),
    ("HARD_SWISH", [], {}, 0.3),
    ("QUANTIZE", [], {}, ("uint8", 0.3, 9)),
    ("DEQUANTIZE", [], {}, ("float32",)),
    ("MEAN", [[1, 2]], {"keep_dims": True}, 0.3),
    ("SUM", [[3]], {"keep_dims": True}, 0.3),
    ("ARG_MAX", [3], {"output_type": 2}, ("int32",)),
    ("RESIZE_BILINEAR", [[5, 4]], {"half_pixel_centers": True}, None),
    ("RESIZE_NEAREST_NEIGHBOR", [[5, 4]], {"align_corners": True}, None),
    ("BATCH_MATMUL", [_ITSELF], {"adj_y": True}, 0.3),
    ("RESHAPE", [[-1, 6]], {}, None),
    ("PAD", [[[0, 0], [1, 2], [0, 1], [0, 0]]], {}, None),
    ("MIRROR_PAD", [[[0, 0], [1, 2], [0, 1], [0, 0]]], {"mode": 1}, None),
    ("STRIDED_SLICE", [[0, 3], [1, 0], [1, -2]], {"shrink_axis_mask": 1, "begin_mask": 4}, None),
    ("TRANSPOSE", [[0, 3, 1, 2]], {}, None),
    ("TILE", [[1, 2, 1, 2]], {}, None),
    ("CONCATENATION", [_ITSELF], {"axis": 1}, None),
    ("GATHER", [_INDICES], {"axis": 1}, None),
    ("GATHER_ND", [_INDICES], {}, None),
    ("DYNAMIC_UPDATE_SLICE", [{"data": np.ones((1, 2, 3, 1), np.int8), "scale": 0.1}, [0, 1, 0, 1]], {}, None),
    ("CUMSUM", [1], {"reverse": True}, 0.3),
    ("SPACE_TO_BATCH_ND", [[2, 2], [[0, 0], [0, 1]]], {}, None),
]


def _one_layer(code, operands, options, output, dtype="int8"):
    model = TfliteModel()
    x = model.input((1, 4, 3, 2), dtype, 0.1, -3 if dtype == "int8" else 0)

    def operand(each):
        if each is _ITSELF or each is _INDICES:
            return x if each is _ITSELF else model.input((2,), "int32")
        return model.constant(**each) if isinstance(each, dict) else model.constant(each)

    y = model.like(x) if output is None else model.tensor(*(dtype, output) if isinstance(output, float) else output)
    model.op(code, [x, *map(operand, operands)], y, **options)
    return model


def _transposed_convolution():
    model = TfliteModel()
    weights, bias = (model.constant(**each) for each in _weighted(2, 3, 3, 2))
    inputs = [model.constant([1, 4, 3, 2]), weights, model.input((1, 2, 3, 2), scale=0.1), bias]
    model.op("TRANSPOSE_CONV", inputs, model.tensor(scale=0.3), **_STRIDES)
    return model


def seed_models():
    rng = np.random.default_rng(0)
    models = [
        *(_one_layer(*layer) for layer in _LAYERS),
        *(_one_layer(*layer, dtype="int16") for layer in _LAYERS if layer[0] in ("CONV_2D", "ADD", "MEAN")),
        _transposed_convolution(),
        lstm(rng, (1, 2, 3), 2),
        svdf(rng, (1, 3), 2, 1, 3, "int16"),
        running_window(np.ones((3, 2), np.int8)),
    ]
    return [model.contents() for model in models]
