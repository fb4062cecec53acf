"""A float detector is judged by the boxes and scores of its network, and not by their ranks."""

import numpy as np

import aotc
from aotc.ir import DType, GraphBuilder, Tensor, TensorType
from aotc.ops.detection import DetectBoxes
from aotc.ops.linear import Dense
from aotc.ops.reference import evaluate
from tests.support.detectors import random_anchors
from tests.support.running import assert_compiles_exactly

ANCHORS, FEATURES, CLASSES = 40, 16, 3


def float_detector(rng):
    builder = GraphBuilder()
    features = builder.input("features", TensorType((1, ANCHORS, FEATURES), DType.FLOAT32))
    heads = [
        builder.add(Dense(), features, Tensor.constant("w", rng.normal(0, 0.25, (n, FEATURES)).astype("f")), name=name)
        for name, n in (("offsets", 4), ("logits", CLASSES))
    ]
    op = DetectBoxes(classes=CLASSES, detections=10, scales=(10.0, 10.0, 5.0, 5.0), least_score=0.5, most_overlap=0.5)
    anchors = Tensor.constant("anchors", random_anchors(rng, ANCHORS))
    node = builder.add_node(op, [*heads, anchors], ["boxes", "classes", "scores", "count"])
    return builder.finish({each.name: each for each in node.outputs})


def test_a_detector_stays_in_bytes_and_finds_the_same_best_box():
    rng = np.random.default_rng(0)
    graph, cases = float_detector(rng), rng.normal(size=(64, 1, ANCHORS, FEATURES)).astype(np.float32)
    result = aotc.calibrate(graph, cases[:32])
    assert result.quantization.reaches_goal
    assert list(result.model.outputs) == list(graph.outputs)
    assert [x.type.dtype for x in result.model.nodes[-1].inputs[:2]] == [DType.INT8, DType.INT8]
    ours, floats = (np.array([evaluate(each, [x])[0][0, 0] for x in cases[32:]]) for each in (result.model, graph))
    assert np.count_nonzero(np.abs(ours - floats).max(1) < 0.01) >= 28
    assert_compiles_exactly(result.model)
