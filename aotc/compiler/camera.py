"""What --input-format and --input-size mean."""

import re
from dataclasses import replace

from aotc.errors import InputError, unknown
from aotc.ir import DType, Graph, Shape
from aotc.ops.camera import PixelFormat
from aotc.ops.window import Layout
from aotc.options import Options
from aotc.passes.boundary import Wishes
from aotc.passes.boundary.pixels import picture_shape, require_pixels
from aotc.problems import Warn

_ALIASES = {"rgb565le": "rgb565", "gray": "grayscale", "yuyv": "yuv422"}
_LONGEST_SIDE = (1 << 13) - 1


def takes_frames(options: Options) -> bool:
    return options.input_format is not None or options.input_size is not None


def frame_format(options: Options) -> PixelFormat | None:
    if options.input_format is None:
        return None
    name = re.sub(r"[-_]", "", options.input_format.lower())
    if _ALIASES.get(name, name) not in list(PixelFormat):
        raise unknown("input format", options.input_format, PixelFormat)
    return PixelFormat(_ALIASES.get(name, name))


def frame_size(options: Options) -> Shape | None:
    """The height and the width."""
    if options.input_size is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,9})\s*[xX×,]\s*(\d{1,9})\s*", options.input_size)  # noqa: RUF001
    if not (found and all(0 < int(side) <= _LONGEST_SIDE for side in found.groups())):
        raise InputError(
            f"{options.input_size!r} is not a sensor's size. Write its width and height, each from 1 to "
            f"{_LONGEST_SIDE:,}, such as 320x240."
        )
    return int(found[2]), int(found[1])


def wishing_for_pixels(model: Graph, inputs: Wishes, options: Options, note: Warn) -> Wishes:
    """With the first input as NHWC pixels in int8."""
    if not model.inputs or options.features is not None or options.hop is not None:
        raise InputError(
            "--input-format and --input-size need a model that takes a picture, with no --features or --hop."
        )
    x = model.inputs[0]
    if {"", x.name} & {*inputs.dtypes, *inputs.layouts}:
        raise InputError(
            "With --input-format or --input-size, the input is a frame. Leave --input-type and --input-layout out."
        )
    is_picture = x.type.rank == 4 or picture_shape(x.shape)
    if is_picture and not {"", x.name} & {*inputs.means, *inputs.deviations}:
        require_pixels(model, x, note)
    layouts = {x.name: Layout.NHWC} if x.type.rank == 4 else {}
    dtypes = {x.name: DType.INT8} if is_picture else {}
    return replace(inputs, layouts={**inputs.layouts, **layouts}, dtypes={**inputs.dtypes, **dtypes})
