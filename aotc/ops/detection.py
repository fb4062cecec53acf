"""The last layer of a single-shot detector."""

import math
from dataclasses import dataclass

import numpy as np

from aotc.ir import Array, DType, Op, TensorType, Value, requires
from aotc.ops.conversion import Dequantize
from aotc.ops.rescaling import is_narrow

# Kernels and the reference take the same steps to e^x, since C libraries differ in its last bit.
EXP_TERMS = 17
EXP_REACH = 200  # beyond which a float32 has long overflowed or vanished


@dataclass(frozen=True, kw_only=True)
class DetectBoxes(Op):
    """Decodes boxes from their anchors, and keeps the best of those that overlap (non-maximum suppression).

    `boxes` are `[1, anchors, 4 or more]`: y, x, height and width, each times its entry of `scales`. `scores` are
    `[1, anchors, classes]`, with or without a background class first. Both may be quantized. `anchors` are the centres
    and sizes `[anchors, 4]`.

    A box needs a score of `least_score`, and is dropped if its intersection over union with a better box that was kept
    is above `most_overlap`. With `per_class`, each class is suppressed on its own and keeps at most that many boxes.
    Otherwise a box competes with its best score, and is listed with its `classes_per_box` best classes. Of equal
    scores, the lower class (with `per_class`) and then the lower anchor come first.

    The float32 results are the corners (top, left, bottom, right), classes and scores of the best `detections` boxes,
    followed by zeros, and the number found.
    """

    name = "detect_boxes"
    means_real_numbers = True

    classes: int
    detections: int
    scales: tuple[float, ...]
    least_score: float
    most_overlap: float
    per_class: int | None = None
    classes_per_box: int = 1

    @requires("Boxes are [1, anchors, 4 or more], scores [1, anchors, classes or one more], and anchors [anchors, 4].")
    def _shapes_agree(self, boxes: TensorType, scores: TensorType, anchors: TensorType) -> bool:
        if (boxes.rank, scores.rank, anchors.rank) != (3, 3, 2):
            return False
        lengths_agree = boxes.shape[:2] == scores.shape[:2] == (1, anchors.shape[0])
        return lengths_agree and boxes.shape[2] >= anchors.shape[1] == 4 and 0 <= scores.shape[2] - self.classes <= 1

    @requires("The anchors are float32. The boxes and scores are too, or have 8 or 16 bits and one scale.")
    def _are_real(self, boxes: TensorType, scores: TensorType, anchors: TensorType) -> bool:
        return anchors.dtype is DType.FLOAT32 and all(x.dtype is DType.FLOAT32 or is_narrow(x) for x in (boxes, scores))

    @requires("The counts are positive, there are four positive scales, and `most_overlap` is above 0 and at most 1.")
    def _attributes_make_sense(self, *_: TensorType) -> bool:
        counts = self.classes, self.detections, self.classes_per_box, 1 if self.per_class is None else self.per_class
        has_scales = len(self.scales) == 4 and all(0 < each < math.inf for each in self.scales)
        return min(counts) > 0 and has_scales and 0 < self.most_overlap <= 1 and math.isfinite(self.least_score)

    def infer(self, boxes: TensorType, scores: TensorType, anchors: TensorType) -> tuple[TensorType, ...]:
        entries = self.detections * self.classes_per_box
        return tuple(TensorType(shape, DType.FLOAT32) for shape in [(1, entries, 4), (1, entries), (1, entries), (1,)])

    def evaluate(self, boxes: Value, scores: Value, anchors: Value) -> tuple[Array, ...]:
        with np.errstate(all="ignore"):
            corners, table = self._decoded(_real(boxes)[0], anchors.data), _real(scores)[0, :, -self.classes :]
            table = np.where(np.isnan(table), np.float32(-np.inf), table)
            found = self._by_class(corners, table) if self.per_class else self._by_best_class(corners, table)
        types = self.infer(boxes.type, scores.type, anchors.type)
        kept_corners, kept_labels, kept_scores = (np.zeros(each.shape, np.float32) for each in types[:3])
        for rank, (anchor, labels) in enumerate(found):
            start = rank if self.per_class else rank * self.classes_per_box
            entries = np.s_[0, start : start + len(labels)]
            kept_corners[entries] = corners[anchor]
            kept_labels[entries] = labels
            kept_scores[entries] = table[anchor, labels]
        return kept_corners, kept_labels, kept_scores, np.array([len(found)], np.float32)

    def _decoded(self, encoded: Array, anchors: Array) -> Array:
        offsets = encoded[:, :4].astype(np.float64) / np.array(self.scales, np.float32)
        anchors = anchors.astype(np.float64)
        centres = (offsets[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
        halves = (0.5 * _exp(offsets[:, 2:]) * anchors[:, 2:]).astype(np.float32)
        return np.hstack([centres - halves, centres + halves])

    def _by_class(self, corners: Array, table: Array) -> list[tuple[int, list[int]]]:
        most = min(self.per_class or 0, self.detections)
        found = [(a, [label]) for label, column in enumerate(table.T) for a in self._survivors(corners, column, most)]
        return sorted(found, key=lambda each: -table[each[0], each[1][0]])[: self.detections]

    def _by_best_class(self, corners: Array, table: Array) -> list[tuple[int, list[int]]]:
        anchors = self._survivors(corners, table.max(axis=1), self.detections)
        return [(each, np.argsort(-table[each], kind="stable")[: self.classes_per_box].tolist()) for each in anchors]

    def _survivors(self, corners: Array, scores: Array, most: int) -> list[int]:
        order, kept = np.argsort(-scores, kind="stable"), list[int]()
        waiting = order[scores[order] >= np.float32(self.least_score)]
        while waiting.size and len(kept) < most:
            kept.append(int(waiting[0]))
            waiting = waiting[1:][~(_overlaps(corners[kept[-1]], corners[waiting[1:]]) > np.float32(self.most_overlap))]
        return kept


def _real(x: Value) -> Array:
    return Dequantize().evaluate(x) if x.type.quant else x.data


def _exp(x: Array) -> Array:
    """Taylor's series, on what is left after the powers of two."""
    x = np.clip(x, -EXP_REACH, EXP_REACH)
    twos = np.trunc(np.nan_to_num(x) / math.log(2))
    rest, total = x - twos * math.log(2), np.ones_like(x)
    for term in range(EXP_TERMS, 0, -1):
        total = 1 + total * (rest * (1 / term))
    return np.asarray(np.ldexp(total, twos.astype(np.int32)))


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union. A box with no area overlaps nothing."""
    area, areas = ((each[..., 2] - each[..., 0]) * (each[..., 3] - each[..., 1]) for each in (box, others))
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    common = sides[:, 0] * sides[:, 1]
    return np.where((area > 0) & (areas > 0) & (sides > 0).all(axis=1), common / (area + areas - common), 0)
