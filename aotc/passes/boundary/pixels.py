"""What a model's input makes of pixels, and a camera's frames in their place."""

from aotc.errors import InputError
from aotc.ir import DType, Graph, GraphBuilder, Shape, Tensor, TensorType
from aotc.ops.camera import DecodeFrame, PixelFormat, centre_crop
from aotc.ops.rescaling import BYTES
from aotc.passes.boundary.chaining import chain
from aotc.passes.boundary.conversions import stored_forms
from aotc.problems import Warn

# The real numbers to which training code commonly takes black and white.
_USUAL_RANGES = ((0, 1), (0, 255), (-1, 1), (-128, 127), (-0.5, 0.5))
_SLACK_STEPS = 2


def pixel_range(x: TensorType) -> tuple[float, float] | None:
    """The real numbers of black and white, if the 256 values that an input stores are evidently those of a pixel."""
    if x.dtype not in BYTES or not x.is_per_tensor:
        return None
    ends = [(limit - x.zero_point) * x.scale for limit in x.dtype.limits]
    near = (each for each in _USUAL_RANGES if max(abs(each[i] - ends[i]) for i in (0, 1)) <= _SLACK_STEPS * x.scale)
    return next(near, None)


def require_pixels(model: Graph, x: Tensor, note: Warn) -> None:
    """Refuses an input whose stored values are not evidently pixels."""
    if not (ends := pixel_range(stored_forms(model, x)[0].type)):
        raise InputError(
            f"The model does not say what {x.name!r} makes of a pixel. Give --input-mean and --input-std as in "
            "training: --input-std 255 takes pixels to 0 to 1, both as 127.5 take them to -1 to 1, and "
            "--input-std 1 leaves them as they are."
        )
    note(f"By its scale, {x.name!r} takes black as {ends[0]} and white as {ends[1]}.")


def picture_shape(shape: Shape) -> Shape | None:
    """The height, width and channels of an NHWC input that can be one picture. The batch or a lone channel may lack."""
    shape = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape
    shape = (*shape, 1) if len(shape) == 2 else shape
    return shape if len(shape) == 3 and shape[2] in (1, 3) and min(shape[:2]) > 1 else None


def take_frames(model: Graph, format: PixelFormat | None, size: Shape | None, note: Warn) -> Graph:
    """The first input, which is NHWC and stores pixels as int8, becomes the frames of a sensor of this `size`."""
    x = model.inputs[0]
    if not (shape := picture_shape(x.shape)):
        raise InputError(
            f"The input {x.name!r} is {x.type}, which is not one picture of 1 or 3 channels. "
            "Leave --input-format and --input-size out."
        )
    format, size = format or (PixelFormat.RGB888 if shape[2] == 3 else PixelFormat.GRAYSCALE), size or shape[:2]
    if shape[2] == 3 and format in (PixelFormat.YUV422, PixelFormat.UYVY):
        raise InputError(f"{format} is for a grayscale model, and {x.name!r} takes colour. Set the sensor to rgb565.")
    builder = GraphBuilder()
    builder.origins = (x.name,)
    frame = builder.input(x.name, TensorType((1, *size, format.pixel_bytes), DType.UINT8))
    picture = builder.add(DecodeFrame(format=format, size=shape[:2], channels=shape[2]), frame, name=x.name)
    rows, columns = centre_crop(size, shape[:2])
    note(
        f"Of each {size[1]}x{size[0]} frame of {format}, the {len(columns)}x{len(rows)} pixels from "
        f"({columns.start}, {rows.start}) become the model's {shape[1]}x{shape[0]}."
    )
    return chain(builder.finish({x.name: picture}), model)
