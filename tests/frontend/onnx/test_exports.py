"""Small models as PyTorch 2.13 (pt_) and onnxruntime's quantizer (ort_) really write them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from aotc import Options
from aotc.compiler.insight import float_layers
from aotc.compiler.pipeline import build, import_model
from aotc.ops.reference import evaluate
from aotc.passes.layout import explain_layout
from tests.support.onnx_models import run_onnx
from tests.support.running import assert_compiles_exactly

FOLDER = Path(__file__).with_name("exports")
NAMES = sorted(path.stem for path in FOLDER.glob("*.onnx"))
ONE_LAYER = ["pt_avg_pool_only", "pt_conv_bias_relu", "pt_conv_per_channel", "pt_conv_weight_zp"]
CAMERA = {"input_layout": "nhwc", "output_layout": "nhwc", "input_type": "int8", "output_type": "int8"}


# ONNX Runtime's own uint8 by int8 kernels saturate on some processors, so a QOperator file has no portable oracle.
@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("qop")])
def test_the_reference_is_within_two_steps_of_onnx_runtime(name):
    graph = import_model(FOLDER / f"{name}.onnx", Options())
    (x,), (y,) = graph.inputs, graph.outputs.values()
    data = np.random.default_rng(0).uniform(-1, 1, x.shape).astype(np.float32)
    (want,) = run_onnx(onnx.load(FOLDER / f"{name}.onnx"), {x.name: data})
    step = graph.producers[y].inputs[0].type.scale
    np.testing.assert_allclose(evaluate(graph, [data])[0], want, atol=2.01 * step)


@pytest.mark.parametrize("name", NAMES)
def test_with_nhwc_bytes_nothing_is_left_over(name):
    graph = build(FOLDER / f"{name}.onnx", Options(target="host", **CAMERA)).program.graph
    assert explain_layout(graph) == float_layers(graph) == []
    assert (len(graph.nodes) == 1) == (name in ONE_LAYER)


@pytest.mark.parametrize("name", ["ort_unet_qdq", "ort_conv1d_qdq"])
def test_the_models_own_interface_compiles_exactly(name):
    assert_compiles_exactly(FOLDER / f"{name}.onnx")
