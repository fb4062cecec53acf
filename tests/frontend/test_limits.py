"""A few bytes that ask for a great many are refused at once, or else are compiled in proportion."""

import pytest
from onnx import TensorProto, helper

import aotc
from aotc.compiler.pipeline import build
from aotc.frontend import limits, load
from aotc.frontend.text.tokens import count_operations
from tests.support.fuzz import capped
from tests.support.tflite_models import TfliteModel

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
        ("input %y: int8[1,600000,1]", "rows in the tensor"),
        ("input %y: int8[1,1,1,1,1,1,1,1,1]", "axes|rank"),
        (f"{IMAGE} %y = conv2d(%x, %w, dilations=({HUGE}, 1), padding=(({HUGE}, {HUGE}), (0, 0)))", "windows"),
        (f"{IMAGE} %y = conv2d(%x, %w, strides=({2**31}, 1))", "windows"),
        (f"{IMAGE} %y = max_pool(%x, size=({HUGE}, 1), padding=(({HUGE - 1}, 0), (0, 0)))", "windows"),
        (f"{IMAGE} %y = conv_transpose(%x, %w, strides=({HUGE}, 1), crop=((0, {3 * HUGE}), (0, 0)))", "windows"),
        ("input %x: int8[1,2,600000,2] {scale=0.1}  %y = max_pool(%x, size=(1, 1), layout=nchw)", "600,000 rows"),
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


def test_ten_seconds_of_sound_are_within_them(tmp_path):
    (path := tmp_path / "model.aotc").write_text("""aotc 1
        input %x: int8[1,480000,1] {scale=0.1}  const %w: int8[8,9,1] {scale=0.1} = 1
        %a = conv1d(%x, %w)  %b = requantize(%a, scale=0.1, zero_point=0)  %y = relu(%b)  output %y""")
    assert load(path).outputs["y"].shape == (1, 479_992, 8)


def unreadable_text(count):
    return ("aotc 1 " + "%y = unheard_of(%x) " * count).encode()


def unreadable_tflite(count):
    model = TfliteModel()
    x = model.input((1, 4), scale=0.1)
    for _ in range(count):
        x = model.op("CUSTOM:unheard_of", [x], model.like(x, (1, 4)))
    return model.contents()


def unreadable_onnx(count):
    nodes = [helper.make_node("UnheardOf", [f"t{i}"], [f"t{i + 1}"]) for i in range(count)]
    edges = ([helper.make_tensor_value_info(f"t{i}", TensorProto.INT8, [1, 4])] for i in (0, count))
    return helper.make_model(helper.make_graph(nodes, "chain", *edges)).SerializeToString()


@pytest.mark.parametrize("make", [unreadable_text, unreadable_tflite, unreadable_onnx])
def test_operations_are_counted_before_any_is_read(tmp_path, monkeypatch, make):
    monkeypatch.setattr(limits, "MAX_NODES", 5)
    for count, message in [(5, "(?i)unheard"), (6, "6 operations, over the limit of 5")]:
        (path := tmp_path / "model").write_bytes(make(count))
        with pytest.raises(aotc.InputError, match=message):
            load(path)


def test_only_operations_count_in_a_text():
    text = """const %w: int8[1] = random(seed=1)  next %s = %a  # %b = relu(%a)
        %c, %"d" # why
        = split(%a) from "%e = relu(%a)"  %f=relu(%c) | relu()"""
    assert count_operations(text) == 2
