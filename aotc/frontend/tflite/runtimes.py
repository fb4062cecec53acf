"""Which runtime's arithmetic a model is held to.

It is TFLite Micro's, unless Micro cannot run the model. Then the user can only have checked it on LiteRT, whose dense
layers round once where Micro's round twice.
"""

from aotc.frontend.tflite.records import Model, Operator

# Operators that Micro has no kernel for, each with the types of first input that it lacks; None is all of them.
MISSING_FROM_MICRO: dict[str, tuple[str, ...] | None] = {
    **dict.fromkeys(
        [
            "GELU",
            "POW",
            "RANGE",
            "RANK",
            "REDUCE_PROD",
            "REDUCE_ANY",
            "RELU_0_TO_1",
            "RELU_N1_TO_1",
            "SELECT",
            "SIGN",
            "TILE",
        ]
    ),
    **dict.fromkeys(["EXP", "LOG", "SQRT"], ("int8", "int16")),
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], ("uint8",)),
}


def needs_litert(model: Model) -> bool:
    return any(map(_is_missing, model.operators))


def _is_missing(operator: Operator) -> bool:
    elements = MISSING_FROM_MICRO.get(operator.code, ())
    return elements is None or operator.input_element(0) in elements
