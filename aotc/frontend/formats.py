"""Telling what a file is from its content, and what to do about the files that people bring by mistake."""

import re
from enum import StrEnum

from aotc.downloads import refuse_stand_in
from aotc.encoding import decode
from aotc.errors import InputError
from aotc.frontend import cures
from aotc.frontend.c_array import embedded_model, is_tflite
from aotc.frontend.text import looks_like_text
from aotc.ops.window import Layout

_ONNX_FIRST_FIELD = b"\x08"  # the protobuf tag of ModelProto.ir_version

# A name of a file in PyTorch's zip. The weights come first, so that one which is cut short is known too.
_PT2 = rb"PK\x03\x04.{26}([^/]{0,255}/(data/(weights|constants)/|archive_format)|serialized_exported_program)"

_KERAS = "Load it with `model = keras.models.load_model(path)`, then convert and quantize it:" + cures.QUANTIZE
SAVED_MODEL = "This is a TensorFlow SavedModel. Convert and quantize it:" + cures.QUANTIZE.replace(
    "from_keras_model(model)", "from_saved_model(folder)"
)

# Patterns for the first 4 KB of a file, in the order in which they are tried.
_UNCONVERTED = {
    rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights\.h5)": f"This is a Keras archive. {_KERAS}",
    rb"\x89HDF": f"This is an HDF5 file, as Keras saves. {_KERAS}",
    rb"PK\x03\x04.{26}[^/]*/(data\.pkl|data/|version)|\x80[\x02-\x05]": cures.PYTORCH_CHECKPOINT,
    rb"\x08\x01\x12[\x80-\xff]{0,4}.\x0a": SAVED_MODEL,
    rb"....ET\d\d": "This is an ExecuTorch program. Save the model as it was before to_edge:" + cures.EXPORT,
}
_NO_MODEL = {
    rb"AOTi": "This is a model's image, not a model. To prove it, run: aotc verify MODEL --image FILE",
    rb"\x93NUMPY|PK\x03\x04.{26}[^\x00]{1,200}\.npy": "This is NumPy data, not a model. Give the model first.",
    rb"PK\x03\x04|\x1f\x8b|.{257}ustar": cures.UNPACK,
}


class UnconvertedModelError(InputError):
    """The file is a model, in a format that has to be converted first."""


class Format(StrEnum):
    """Each names a module of `aotc.frontend` with a `read` function."""

    TFLITE = "tflite"
    ONNX = "onnx"
    PT2 = "pt2"
    TEXT = "text"

    @property
    def has_pairs(self) -> bool:
        """Whether it spells an integer layer as a float one between a dequantize and a quantize."""
        return self in (Format.ONNX, Format.PT2)

    @property
    def layout(self) -> Layout:
        """Of its images, as a rule."""
        return Layout.NCHW if self in (Format.ONNX, Format.PT2) else Layout.NHWC


def identify(contents: bytes) -> tuple[Format, bytes]:
    """The format of the model in a file, and the model's bytes."""
    if not contents.strip():
        raise InputError("The file is empty. Export or download the model again.")
    if is_tflite(contents):
        return Format.TFLITE, contents
    if contents.startswith(b"PK\x03\x04") and re.search(_PT2, contents, re.DOTALL):
        return Format.PT2, contents
    if looks_like_text(contents):
        return Format.TEXT, contents
    refuse_stand_in(contents, "model")
    for pattern, message in (_UNCONVERTED | _NO_MODEL).items():
        if re.match(pattern, contents[:4096], re.DOTALL):
            raise (UnconvertedModelError if pattern in _UNCONVERTED else InputError)(message)
    if contents.startswith(_ONNX_FIRST_FIELD):
        return Format.ONNX, contents
    if model := embedded_model(decode(contents)):
        return Format.TFLITE, model
    raise InputError(
        "This is not a model. aotc reads TFLite (as a .tflite file or a C array), ONNX, PyTorch's .pt2, "
        "and its own .aotc text."
    )
