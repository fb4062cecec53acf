"""A sensor's frames as the input, against OpenCV."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aotc
from aotc import builder as b
from aotc.compiler.pipeline import build
from aotc.kernels.portable.camera import KERNELS
from aotc.ops.camera import PixelFormat
from tests.support.cameras import decoded_frames
from tests.support.graphs import Network
from tests.support.kernel_tester import check_kernels
from tests.support.running import assert_compiles_exactly

TO_RGB_AND_GRAY = {
    "rgb565": (cv2.COLOR_BGR5652RGB, cv2.COLOR_BGR5652GRAY),
    "rgb565be": (cv2.COLOR_BGR5652RGB, cv2.COLOR_BGR5652GRAY),
    "rgb888": (None, cv2.COLOR_RGB2GRAY),
    "grayscale": (cv2.COLOR_GRAY2RGB, None),
    "yuv422": (None, cv2.COLOR_YUV2GRAY_YUY2),
    "uyvy": (None, cv2.COLOR_YUV2GRAY_UYVY),
}


def pixels(*shape, scale=1 / 255, zero_point=-128):
    """A model that shows what it is given."""
    return b.model(b.reshape(b.input("x", (1, *shape), "int8", scale=scale, zero_point=zero_point), shape=shape))


def classifier(size=12):
    net = Network(np.random.default_rng(0))
    x = net.builder.input("x", pixels(size, size, 3).inputs[0].type)
    return net.finish(net.conv(net.conv(x, 4, (3, 3), strides=(2, 2)), 4, (3, 3), strides=(2, 2)))


sides = st.integers(2, 40)


@given(st.sampled_from(list(TO_RGB_AND_GRAY)), st.booleans(), sides, sides, sides, sides)
def test_each_format_is_within_one_step_of_opencv(format, is_gray, frame_height, half_width, height, width):
    is_gray, frame_width = is_gray or "y" in format.removeprefix("gray"), 2 * half_width
    shape = frame_height, frame_width, PixelFormat(format).pixel_bytes
    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    options = {"input_format": format, "input_size": f"{frame_width}x{frame_height}"}
    (got,) = aotc.run(pixels(height, width, 1 if is_gray else 3), frame, **options).outputs.values()

    frame, code = frame[..., ::-1] if format == "rgb565be" else frame, TO_RGB_AND_GRAY[format][is_gray]
    picture = frame if code is None else cv2.cvtColor(np.ascontiguousarray(frame), code)
    zoom = min(frame_height / height, frame_width / width)
    rows, columns = (max(1, int(side * zoom + 0.500001)) for side in (height, width))
    picture = picture[(frame_height - rows) // 2 :, (frame_width - columns) // 2 :][:rows, :columns]
    wanted = cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR)
    assert np.abs(got.astype(int) + 128 - wanted.reshape(got.shape)).max() <= 1


@pytest.mark.parametrize("format", PixelFormat)
def test_a_picture_becomes_the_frame_that_decodes_to_it(format):
    gray = np.arange(0, 256, 8)[:, None]
    assert (format.unpack(format.pack(gray.repeat(3, axis=1))) == gray).all()
    if format.gray_byte is None:
        assert format.unpack(format.pack(np.array([248, 4, 16]))).tolist() == [248, 4, 16]


@pytest.mark.parametrize("target", ["host", "cortex-m0plus"])
def test_the_kernel_equals_the_reference(target):
    check_kernels(KERNELS, target, list(decoded_frames()), cases_per_kernel=30)


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x"])
def test_a_streamed_frame_is_never_stored(target):
    options = {"input_format": "rgb565", "input_size": "160x120", "stream_input": True}
    built = assert_compiles_exactly(classifier(), target, options)
    assert built.signature.inputs[0].shape == (1, 120, 160, 2)
    assert built.signature.memory.arena < built.signature.inputs[0].nbytes / 6


@pytest.mark.parametrize("goal", ["speed", "size"])
def test_no_goal_stores_a_streamed_frame(goal):
    options = aotc.Options(target="cortex-m4", input_size="160x120", stream_input=True, optimize=goal)
    signature = build(classifier(), options).signature
    assert signature.memory.arena < signature.inputs[0].nbytes / 2


def test_a_float_model_with_its_channels_first_takes_a_mean_and_a_deviation():
    model = b.model(b.conv2d(b.input("x", (1, 3, 2, 2), "float32"), np.eye(3).reshape(3, 3, 1, 1), layout="nchw"))
    frame = np.broadcast_to(np.uint8([10, 20, 60]), (4, 6, 3))
    (got,) = aotc.run(model, frame, input_size="6x4", input_mean=10, input_std=(1, 2, 5)).outputs.values()
    np.testing.assert_allclose(got[0, :, 1, 1], [0, 5, 10], atol=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (pixels(4, 4, 3), {"input_format": "yuv422"}, "grayscale model"),
        (pixels(4, 4, 3), {"input_format": "rgb556"}, "Did you mean 'rgb565'"),
        (pixels(4, 4, 3), {"input_size": "320"}, "such as 320x240"),
        (pixels(4, 4, 3), {"input_size": "0x8"}, "from 1 to 8,191"),
        (pixels(4, 4, 3), {"input_size": "8x8", "input_type": "uint8"}, "Leave --input-type"),
        (pixels(4, 4, 3), {"input_size": "8x8", "hop": 1}, "no --features or --hop"),
        (pixels(4, 4, 3, scale=0.0186, zero_point=-14), {"input_size": "8x8"}, "Give --input-mean and --input-std"),
        (pixels(4, 4, 5), {"input_size": "8x8"}, "not one picture"),
        (pixels(16), {"input_size": "8x8"}, "not one picture"),
    ],
)
def test_what_is_unclear_is_refused(model, options, message):
    with pytest.raises(aotc.InputError, match=message):
        build(model, aotc.Options(target="host", **options))
