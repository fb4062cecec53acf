"""Why a model cannot be compiled, in terms of how it was converted, and how to convert it instead."""

from aotc.errors import InputError
from aotc.frontend import cures
from aotc.frontend.tflite.records import Model

_ACCELERATORS = {
    "CUSTOM:ethos-u": "an Arm Ethos-U NPU, by Vela",
    "CUSTOM:edgetpu-custom-op": "a Coral Edge TPU",
    "CUSTOM:NeutronGraph": "an NXP Neutron NPU",
    "CUSTOM:DISPATCH_OP": "an NPU, by LiteRT",
}
_SIGNAL_PROCESSING = ("CUSTOM:AudioSpectrogram", "CUSTOM:Mfcc", "CUSTOM:AudioMicrofrontend")


def check_is_portable(model: Model) -> None:
    """Refuses a model that another tool has already specialised."""
    for operator in model.operators:
        if operator.code in _ACCELERATORS:
            raise InputError(
                f"This model is already compiled for {_ACCELERATORS[operator.code]}, and its layers cannot be "
                "recovered. Give the quantized .tflite file that went into that compiler."
            )
    if "COMPRESSION_METADATA" in model.metadata_names:
        raise InputError("This model is compressed for TFLite Micro. Give the .tflite file from before compression.")


def why_unsupported(code: str) -> str:
    """For an operator that has no converter."""
    if code.startswith("CUSTOM:Flex"):
        return (
            "A Flex operator needs all of TensorFlow at run time. Build the layer from TFLite's own operators, "
            "and convert without tf.lite.OpsSet.SELECT_TF_OPS."
        )
    if code.startswith(_SIGNAL_PROCESSING):
        return "Export the model from its features on, and put a front end before it with --features."
    if code.startswith("NON_MAX_SUPPRESSION"):
        return "Export the detector with TFLite_Detection_PostProcess in its place, or to give raw boxes and scores."
    if code.startswith("CUSTOM:"):
        return (
            "The model does not say what a custom operator computes. Build the layer from TFLite's own operators, "
            "and convert without allow_custom_ops; or define the operator, and give it with --plugin."
        )
    if code.endswith(("LSTM", "RNN")):
        return "This fused form is not supported. Unroll the recurrent layer:" + cures.UNROLL
    if code.startswith("CONV_3D"):
        return "It is not supported. Use Conv2D on each frame, then Conv1D over time."
    if code.startswith(("RANDOM_", "MULTINOMIAL")):
        return "Random numbers are the firmware's job. Export the model for inference, with any noise as an input."
    if code == "FAKE_QUANT":
        return "It only imitates quantization. Convert with converter.optimizations = [tf.lite.Optimize.DEFAULT]."
    if code == "IF":
        return "Branches are not supported. Compute both sides, and choose between them with tf.where."
    return "The operator is not supported. Build the layer from those in docs/operators.md."
