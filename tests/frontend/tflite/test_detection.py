import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aotc.errors import InputError
from aotc.kernels.portable.detection import KERNELS
from tests.support.detectors import detector, random_anchors
from tests.support.kernel_tester import check_kernels
from tests.support.tflite_models import TfliteModel, assert_matches, rngs, run_litert, run_micro


def ssd(rng, dtype="int8", dequantizes=True, anchors=40, **options):
    options = {
        "num_classes": int(rng.integers(1, 5)),
        "max_detections": int(rng.integers(1, 12)),
        "max_classes_per_detection": 1,
        "detections_per_class": int(rng.integers(1, 8)),
        "nms_score_threshold": rng.uniform(0, 0.9),
        "nms_iou_threshold": rng.uniform(0.1, 0.7),
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 4.0,
    } | options
    model, middle = TfliteModel(), 128 * (dtype == "uint8")
    boxes = model.input((1, anchors, 4), dtype, 0.03, middle + 3)
    scores = model.input((1, anchors, options["num_classes"] + int(rng.integers(2))), dtype, 1 / 256, middle - 128)
    table = random_anchors(rng, anchors)
    if dequantizes:
        operands = [model.op("DEQUANTIZE", [x], model.tensor("float32")) for x in (boxes, scores)]
        operands.append(model.constant(table))
    else:
        operands = [boxes, scores, model.constant((table * 200).astype(np.uint8), 0.005)]
    entries = options["max_detections"] * options["max_classes_per_detection"]
    results = [model.tensor("float32", shape=each) for each in [(1, entries, 4), (1, entries), (1, entries), (1,)]]
    model.op("CUSTOM:TFLite_Detection_PostProcess", operands, results, **options)
    return model


def zeros_after_the_last(runtime, per_box=1):
    """The runtimes leave those entries as they were."""

    def run(model, steps):
        for *lists, count in runtime(model, steps):
            for each in lists:
                each[0, int(count[0]) * per_box :] = 0
            yield *lists, count

    return run


@settings(max_examples=30)
@given(rngs, st.booleans())
def test_both_modes_equal_tflite_micro(rng, is_regular):
    assert_matches(ssd(rng, use_regular_nms=is_regular), zeros_after_the_last(run_micro))


@settings(max_examples=10)
@given(rngs)
def test_an_old_uint8_detector_equals_litert(rng):
    assert_matches(ssd(rng, "uint8", dequantizes=False, num_classes=1), zeros_after_the_last(run_litert))


def test_several_classes_for_a_box_are_laid_out_as_in_litert():
    model = ssd(np.random.default_rng(1), num_classes=4, max_classes_per_detection=2, anchors=12)
    assert_matches(model, zeros_after_the_last(run_litert, per_box=2))


def test_scores_are_read_as_they_are_stored():
    (node,) = ssd(np.random.default_rng(0)).graph().without_dead_nodes().nodes
    assert [str(each.dtype) for each in node.input_types] == ["int8", "int8", "float32"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"y_scale": "ten"}, "option y_scale"), ({"nms_iou_threshold": 0.0}, "`most_overlap` is above 0")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ssd(np.random.default_rng(0), **options).graph()


@pytest.mark.parametrize("target", ["host", "cortex-m0plus", "cortex-m55", "rv32imc"])
def test_the_kernel_equals_the_reference(target):
    rng = np.random.default_rng(0)
    check_kernels(KERNELS, target, [detector(rng) for _ in range(12)], cases_per_kernel=12 if target == "host" else 5)
