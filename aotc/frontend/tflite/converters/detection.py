"""The custom operator with which the Object Detection API ends a single-shot detector."""

from aotc.errors import InputError
from aotc.frontend.tflite.layer import Layer, converts
from aotc.ir import Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.detection import DetectBoxes

_REAL_OPTIONS = ("y_scale", "x_scale", "h_scale", "w_scale", "nms_score_threshold", "nms_iou_threshold")
_DEFAULTS = {"use_regular_nms": False, "detections_per_class": 100}


@converts("CUSTOM:TFLite_Detection_PostProcess")
def detection_post_process(layer: Layer) -> tuple[Tensor, ...]:
    classes, detections, per_box = layer.custom_integers("num_classes", "max_detections", "max_classes_per_detection")
    options = _DEFAULTS | layer.custom_options([*_REAL_OPTIONS, *_DEFAULTS])
    for name in (*_REAL_OPTIONS, *_DEFAULTS):
        if not isinstance(options.get(name), int if name in _DEFAULTS else int | float):
            raise InputError(f"Its option {name} is missing, or is not a number of its kind. Export the model again.")
    *scales, least_score, most_overlap = (float(options[name]) for name in _REAL_OPTIONS)
    op = DetectBoxes(
        classes=classes,
        detections=detections,
        scales=tuple(scales),
        least_score=least_score,
        most_overlap=most_overlap,
        per_class=int(options["detections_per_class"]) if options["use_regular_nms"] else None,
        classes_per_box=per_box,
    )
    anchors = layer.add(Dequantize(), layer.input(2)) if layer.input(2).type.quant else layer.input(2)
    return layer.add_node(op, _before_dequantize(layer, 0), _before_dequantize(layer, 1), anchors)


def _before_dequantize(layer: Layer, index: int) -> Tensor:
    """The floats would take four times the RAM, and few of them are ever read."""
    x = layer.input(index)
    producer = layer.context.builder.producers.get(x)
    is_dequantized = producer and type(producer.op) is Dequantize and producer.inputs[0].type.is_per_tensor
    return producer.inputs[0] if producer and is_dequantized else x
