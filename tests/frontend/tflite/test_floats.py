"""Float, float16 and dynamic-range layers, against LiteRT's reference kernels."""

import numpy as np
import pytest

from tests.support.running import assert_compiles_exactly
from tests.support.tflite_models import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, TfliteModel, assert_matches, run_litert
from tests.support.tflite_stateful import float_lstm, float_svdf, float_weights

# LiteRT runs a dynamic-range layer on inputs that it has rounded to 8 bits, and aotc does not.
STORED = pytest.mark.parametrize(("stored", "atol"), [("float32", 1e-5), ("float16", 1e-5), ("int8", 0.08)])
WINDOW = {"stride_h": 2, "stride_w": 1, "padding": SAME}


@STORED
@pytest.mark.parametrize(
    ("code", "shape", "axis", "options"),
    [
        ("CONV_2D", (6, 3, 2, 4), 0, {**WINDOW, "dilation_w_factor": 2, "fused_activation_function": RELU6}),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 8), 3, {**WINDOW, "depth_multiplier": 2, "fused_activation_function": RELU}),
        ("FULLY_CONNECTED", (5, 28), None, {"fused_activation_function": RELU_N1_TO_1}),
        ("TRANSPOSE_CONV", (3, 3, 3, 4), 0, WINDOW),
        ("BATCH_MATMUL", (4, 5), None, {"adj_x": False}),
    ],
)
def test_layers_with_weights(code, shape, axis, options, stored, atol):
    model, rng = TfliteModel(), np.random.default_rng(0)
    x, weights = model.input((1, 6, 7, 4), "float32"), float_weights(model, rng, shape, stored, axis)
    inputs = [x, weights, float_weights(model, rng, (shape[axis or 0],))][: 2 if code == "BATCH_MATMUL" else 3]
    if code == "TRANSPOSE_CONV":
        inputs = [model.constant([1, 12, 7, 3]), weights, x, inputs[2]]
    model.op(
        code, inputs, model.tensor("float32", shape=(1, 12, 7, 3) if code == "TRANSPOSE_CONV" else None), **options
    )
    assert_matches(model, run_litert, atol=atol)


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("MAX_POOL_2D", {**WINDOW, "filter_height": 3, "filter_width": 2, "fused_activation_function": RELU_N1_TO_1}),
        ("AVERAGE_POOL_2D", {**WINDOW, "filter_height": 3, "filter_width": 4, "fused_activation_function": RELU}),
        ("AVERAGE_POOL_2D", {**WINDOW, "filter_height": 6, "filter_width": 7, "padding": VALID}),
        ("SOFTMAX", {"beta": 0.7}),
        ("SOFTMAX", {"beta": -0.7}),
        ("LOG_SOFTMAX", {}),
        ("L2_NORMALIZATION", {}),
        *(
            (code, {mode: is_set})
            for code in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
            for mode, is_set in (("align_corners", False), ("align_corners", True), ("half_pixel_centers", True))
        ),
    ],
)
def test_layers_without_weights(code, options):
    model = TfliteModel()
    inputs = [model.input((2, 6, 7, 4), "float32"), *([model.constant([11, 5])] if "RESIZE" in code else [])]
    model.op(code, inputs, model.tensor("float32"), **options)
    assert_matches(model, run_litert, atol=1e-5)


@pytest.mark.parametrize(("stored", "atol"), [("float32", 1e-5), ("int8", 0.08)])
@pytest.mark.parametrize(("make", "steps"), [(float_lstm, 1), (float_lstm, 6), (float_svdf, 3)])
def test_recurrent_layers(make, steps, stored, atol):
    graph = assert_matches(make(np.random.default_rng(0), 2, steps, 5, 7, stored), run_litert, steps=4, atol=atol)
    if stored == "float32":
        assert_compiles_exactly(graph, runs=4)
