"""A few bytes that ask for a great many are refused at once, or else are compiled in proportion."""

import pytest

import aotc
from aotc.compiler.pipeline import build
from tests.support.fuzz import capped

IMAGE = "input %x: int8[1,4,3,2] {scale=0.1}  const %w: int8[2,3,3,2] {scale=(0.1, 0.2), axis=0} = 1"
HUGE = 2**27


def compile_text(text, folder):
    (path := folder / "model.aotc").write_text(f"aotc 1\n{text}\noutput %y")
    with capped(seconds=60, megabytes=1024):
        return build(path, aotc.Options(target="host"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input %y: int8[1,4097,4097]", "elements in the tensor"),
        ("input %y: int8[1,70000,1]", "rows in the tensor"),
        ("input %y: int8[1,1,1,1,1,1,1,1,1]", "axes|rank"),
        (f"{IMAGE} %y = conv2d(%x, %w, dilations=({HUGE}, 1), padding=(({HUGE}, {HUGE}), (0, 0)))", "windows"),
        (f"{IMAGE} %y = conv2d(%x, %w, strides=({2**31}, 1))", "windows"),
        (f"{IMAGE} %y = max_pool(%x, size=({HUGE}, 1), padding=(({HUGE - 1}, 0), (0, 0)))", "windows"),
        (f"{IMAGE} %y = conv_transpose(%x, %w, strides=({HUGE}, 1), crop=((0, {3 * HUGE}), (0, 0)))", "windows"),
        ("input %x: int8[1,2,70000,2] {scale=0.1}  %y = max_pool(%x, size=(1, 1), layout=nchw)", "70,000 rows"),
    ],
    ids=["elements", "rows", "axes", "dilation", "stride", "pool", "transposed", "rows in the new layout"],
)
def test_what_is_beyond_a_limit_is_refused(tmp_path, text, message):
    with pytest.raises(aotc.InputError, match=message):
        compile_text(text, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "input %x: int8[1,1000000] {scale=0.1}  %y = hard_swish(%x, scale=0.3)",
        "input %x: int8[1000,15,1,2] {scale=0.1}  %y = mean(%x, axes=(1, 2), scale=0.3)",
        """input %x: int8[1,6000,4] {scale=0.1}  %a = relu(%x)
        %b = slice(%a, starts=(0, 5999, 0), shape=(1, 6000, 4), steps=(1, -1, 1))  %y = add(%a, %b, scale=0.3)""",
    ],
    ids=["many channels", "many sums", "many live rows"],
)
def test_what_is_within_them_takes_no_great_time_or_memory(tmp_path, text):
    assert compile_text(text, tmp_path).files
