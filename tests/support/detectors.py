"""Detectors' last layers, with boxes that often overlap and scores that often tie."""

import numpy as np

from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ops.detection import DetectBoxes
from tests.support.graphs import pick


def random_anchors(rng, count):
    return rng.uniform([0.3, 0.3, 0.2, 0.2], [0.7, 0.7, 0.6, 0.6], (count, 4)).astype(np.float32)


def detect_boxes(rng, builder, boxes, scores):
    op = DetectBoxes(
        classes=max(1, scores.shape[-1] - pick(rng, 0, 1)),
        detections=pick(rng, 1, 3, 10),
        scales=(10.0, 9.0, 5.0, 4.0),
        least_score=pick(rng, -10.0, 0.0, 0.25, 0.9),
        most_overlap=rng.uniform(0.05, 0.7),
        per_class=pick(rng, None, None, 2, 100),
        classes_per_box=pick(rng, 1, 1, 3),
    )
    anchors = Tensor.constant("anchors", random_anchors(rng, scores.shape[1]))
    return builder.add_node(op, [boxes, scores, anchors], ["boxes", "classes", "scores", "count"]).outputs


def detector(rng):
    builder, anchors = GraphBuilder(), pick(rng, 1, 7, 60)

    def operand(name, length, reach):
        dtype = pick(rng, DType.INT8, DType.INT8, DType.INT16, DType.FLOAT32)
        quant = Quant.per_tensor(reach / dtype.limits[1], 5 * (dtype.size == 1)) if dtype.is_integer else None
        return builder.input(name, TensorType((1, anchors, length), dtype, quant))

    outputs = detect_boxes(rng, builder, operand("b", pick(rng, 4, 6), 4), operand("s", pick(rng, 1, 2, 5), 1))
    return builder.finish({each.name: each for each in outputs})
