"""Which runtime's arithmetic a model is held to.

It is TFLite Micro's, unless Micro cannot run the model. Then the user can only have checked it on LiteRT, whose dense
layers round once where Micro's round twice.
"""

from aotc.frontend.tflite.records import Model, Operator

_NEVER_IN_MICRO = """
    COMPLEX_ABS DENSIFY GELU IMAG LOCAL_RESPONSE_NORMALIZATION ONE_HOT POW RANGE RANK REAL REDUCE_ANY REDUCE_PROD
    RELU_0_TO_1 RELU_N1_TO_1 RFFT2D SELECT SIGN TILE TOPK_V2
"""
# Operators that Micro has no kernel for, each with the types of first input that it lacks; None is all of them.
MISSING_FROM_MICRO: dict[str, tuple[str, ...] | None] = {
    **dict.fromkeys(_NEVER_IN_MICRO.split()),
    **dict.fromkeys(["EXP", "LOG", "SQRT"], ("int8", "int16")),
    **dict.fromkeys(["REDUCE_MAX", "REDUCE_MIN"], ("int16",)),
    **dict.fromkeys(["CAST", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], ("uint8",)),
}
_MISSING_OUTPUTS = {"ARG_MAX": "int64", "ARG_MIN": "int64", "SELECT_V2": "int32"}
# The operands that Micro wants stored in the file. With an open batch size, the model computes them from a shape.
CONSTANT_IN_MICRO = {
    "FILL": (0,),
    "STRIDED_SLICE": (1, 2, 3),
    **dict.fromkeys(["BROADCAST_TO", "PAD", "PADV2", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "TRANSPOSE"], (1,)),
}


def needs_litert(model: Model) -> bool:
    return any(map(_is_missing, model.operators))


def _is_missing(operator: Operator) -> bool:
    elements, constants = MISSING_FROM_MICRO.get(operator.code, ()), CONSTANT_IN_MICRO.get(operator.code, ())
    if any(_MISSING_OUTPUTS.get(operator.code) == output.element for output in operator.outputs):
        return True
    if any(each and each.sparsity for each in operator.inputs):
        return True
    if operator.code == "SPACE_TO_BATCH_ND" and any(0 in output.open_axes for output in operator.outputs):
        return True  # Micro takes the stored batch size of 1 for the truth, and gives wrong answers
    if any(each and index in constants and not each.contents for index, each in enumerate(operator.inputs)):
        return True
    return elements is None or operator.input_element(0) in elements
