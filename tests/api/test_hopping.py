import numpy as np
import pytest

import aotc
from aotc import BudgetError, InputError, Options
from aotc.compiler.pipeline import build, import_model
from aotc.ops.reference import evaluate
from aotc.passes.sliding import Reuse
from aotc.plan import packing
from tests.support.passes import graph_of


def weights(name, *shape):
    values = np.random.default_rng(0).integers(-9, 9, shape).ravel().tolist()
    return f"const %{name}: int8{list(shape)} {{scale=0.1}} = {values}"


def convolution(result, x, filters, options=""):
    return f"%{result}_sums = conv1d(%{x}, %{filters}{options})  %{result} = requantize(%{result}_sums, scale=1)"


STRIDED = f"""input %x: int8[1,36,2] {{scale=0.5, zero_point=-7}}  {weights("f", 4, 3, 2)} {weights("g", 4, 2, 4)}
    {convolution("a", "x", "f", ", strides=(2)")} {convolution("y", "a", "g", ", strides=(3)")}  output %y"""
SAME = ", padding=((1, 1))"
PADDED = f"""input %x: int8[1,20,1] {{scale=1}}  {weights("f", 16, 3, 1)} {weights("g", 1, 3, 16)}
    {convolution("a", "x", "f", SAME)} {convolution("y", "a", "g", SAME)} output %y"""


def hopping(text, **options):
    return import_model(graph_of(text), Options(**options))


@pytest.mark.parametrize("place", [{}, {"target": "host"}], ids=["reference", "host"])
def test_a_recording_gives_the_whole_models_outputs_on_a_window_that_starts_as_real_zeros(place):
    model, recording = graph_of(STRIDED), np.random.default_rng(0).integers(-128, 128, (63, 2), np.int8)
    results = aotc.run(model, recording, hop=6, **place)
    stream = np.concatenate([np.full((36, 2), -7, np.int8), recording])
    expected = [evaluate(model, [stream[None, end - 36 : end]])[0] for end in range(42, 97, 6)]
    np.testing.assert_array_equal(results.outputs["y"], expected)
    assert "The last 3 rows of the recording do not fill a hop, and are left out." in results.notes


def test_a_recording_may_have_time_last():
    model, recording = graph_of("input %x: int8[1,2,3]  %y = relu(%x)  output %y"), np.arange(8, dtype=np.int8)
    results = aotc.run(model, recording.reshape(1, 2, 4), hop=2, hop_axis=-1)
    assert results.outputs["y"].tolist() == [[[[0, 0, 1], [0, 4, 5]]], [[[1, 2, 3], [5, 6, 7]]]]
    with pytest.raises(InputError, match="one recording or a stack"):
        aotc.run(model, recording.reshape(2, 4), hop=2, hop_axis=-1)


@pytest.mark.parametrize(("shape", "axis"), [("1,3,2", 1), ("1,2,3", 2)])
def test_a_table_with_a_line_for_each_moment_is_a_recording(shape, axis, tmp_path):
    (table := tmp_path / "log.csv").write_text("a,b\n1,2\n3,4\n5,6\n7,8\n9,10\n")
    results = aotc.run(graph_of(f"input %x: int8[{shape}]  %y = relu(%x)  output %y"), table, hop=2, hop_axis=axis)
    assert np.moveaxis(results.outputs["y"][-1], axis, 1).tolist() == [[[3, 4], [5, 6], [7, 8]]]


@pytest.mark.parametrize(
    ("shape", "layers", "newest"),
    [
        ("1,9,8,2", "%y = max_pool(%x, size=(2, 2))", (1, 2, 8, 2)),
        ("1,9,8,2", "%y = max_pool(%x, size=(9, 2))", (1, 9, 2, 2)),
        ("1,3,9", "%y = max_pool(%x, size=(9), layout=nchw)", (1, 3, 2)),
        ("1,3,9", "%t = transpose(%x, permutation=(0, 2, 1))  %y = max_pool(%t, size=(2))", (1, 3, 2)),
        ("1,9,3", "%r = reshape(%x, shape=(1, 1, 9, 3))  %y = max_pool(%r, size=(1, 2))", (1, 2, 3)),
        ("1,45", "%r = reshape(%x, shape=(1, 9, 5, 1))  %y = max_pool(%r, size=(2, 2))", (1, 10)),
        ("1,9,3", "%s = standardize(%x, axes=(1))  %y = max_pool(%s, size=(2))", (1, 2, 3)),
        ("1,9,3", "const %w: float32[1,3] = 1  %y = dense(%x, %w)", (1, 2, 3)),
        ("1,9,3", "%y = slice(%x, starts=(0, 4, 0), shape=(1, 1, 3))", (1, 2, 3)),
        ("1,9", "%y = relu(%x)", (1, 2)),
    ],
)
def test_rows_run_along_the_first_window(shape, layers, newest):
    assert hopping(f"input %x: float32[{shape}] {layers} output %y", hop=2).inputs[0].shape == newest


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (STRIDED, {"hop": 37}, "has 36 rows along axis 1"),
        (STRIDED, {"hop": 0}, "at least 1"),
        (STRIDED, {"hop_axis": 1}, "Add --hop"),
        (STRIDED, {"hop": 1, "hop_axis": 3}, "has no axis 3"),
        ("input %x: int8[1,4,4]  %y = relu(%x)  output %y", {"hop": 1}, "Name it with --hop-axis"),
        ("input %x: int8[4]  state %h: int8[4] = 0  next %h = %x  output %h", {"hop": 1}, r"already has state \('h'\)"),
    ],
)
def test_refusals(text, options, message):
    with pytest.raises(InputError, match=message):
        hopping(text, **options)


def test_the_summary_says_what_is_saved_where_that_ends_and_which_hops_do_better():
    assert build(graph_of(STRIDED), Options(target="host", hop=4)).notes == (
        "The window moves by 4 of its 36 rows, along axis 1 of 'x'.",
        "A run makes 240 multiplications, 60.0% fewer than the whole window's 600.",
        "The saving ends at layer 'y', whose stride of 3 does not divide the hop, which is 2 there.",
        "These hops take the saving further: --hop 6 (80 multiplications).",
    )


def test_fewer_rows_are_kept_to_fit_a_limit(monkeypatch):
    monkeypatch.setattr(packing, "_MAX_ATTEMPTS", 8)

    def built(**options):
        return build(graph_of(PADDED), Options(target="host", hop=1, **options))

    fast = built(optimize="speed")
    lean = built(ram_limit=fast.signature.memory.ram - 100)
    assert (fast.reuse, lean.reuse) == (Reuse.ALL, Reuse.NEWEST)
    assert any(note.startswith("To save RAM") for note in lean.notes)
    with pytest.raises(BudgetError, match=f"run in is {built(optimize='ram').signature.memory.ram:,}"):
        built(ram_limit=100)


def test_verify_fills_the_window_and_follows_float_layers_through_a_ring():
    model = graph_of(f"""input %x: float32[1,20,8]  const %f: float32[2,6,8] = {np.linspace(-1, 1, 96).tolist()}
        %a = conv1d(%x, %f)  %y = mean(%a, axes=(1))  output %y""")
    verdict = aotc.verify(model, target="host", hop=2)
    assert verdict and verdict.cases == 13 and not verdict.is_exact
