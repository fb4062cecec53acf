"""TFLite Micro's Signal operators from a frame to its bands, and `tf.signal`'s spectra, against their runtimes."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from aotc.errors import InputError
from tests.support.spectra import hard_frames
from tests.support.tflite_models import TfliteModel, assert_matches, random_array, run_litert, signal_model

LENGTHS = [4, 6, 16, 30, 100, 512]


def steps_of(shape, dtype):
    return [[each] for each in hard_frames(np.random.default_rng(0), shape, dtype)]


def transform(name, shape, length, dtype):
    result = (*shape[:-1], length + 2 if name == "Rfft" else length)
    options = {"T": getattr(schema.TensorType, dtype.upper()), "fft_length": length}
    return signal_model(name, [(shape, dtype)], [(result, dtype)], **options)


@pytest.mark.parametrize("shift", [0, 12, 15, 20])
@pytest.mark.parametrize("shape", [(30,), (3, 30), (2, 2, 2, 30), (60,)])
def test_window(shape, shift):
    weights = random_array(np.random.default_rng(0), (30,), "int16")
    model = signal_model("Window", [(shape, "int16"), weights], [(shape, "int16")], shift=shift)
    assert_matches(model, steps=steps_of(shape, "int16"))


@pytest.mark.parametrize("length", [1, 5, 480])
def test_auto_scale(length):
    model = signal_model("FftAutoScale", [((length,), "int16")], [((length,), "int16"), ((), "int32")])
    assert_matches(model, steps=steps_of((length,), "int16"))


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32"])
@pytest.mark.parametrize("length", LENGTHS)
def test_transforms(length, dtype):
    atol = 2e-6 * length if dtype == "float32" else 0
    for name, shape in [("Rfft", (length,)), ("Rfft", (2, length * 3 // 4)), ("Irfft", (2, length + 2))]:
        assert_matches(transform(name, shape, length, dtype), steps=steps_of(shape, dtype), atol=atol)


def test_energy():
    model = signal_model("Energy", [((18,), "int16")], [((9,), "uint32")], start_index=0, end_index=9)
    assert_matches(model, steps=steps_of((18,), "int16"))


def filter_bank(firsts, starts, widths, bins=24):
    weights = [random_array(np.random.default_rng(seed), (28,), "int16") // 2 for seed in range(2)]
    layout = [np.array(each, np.int16) for each in (firsts, starts, widths)]
    channels = len(firsts) - 1
    inputs = [((bins,), "uint32"), *weights, *layout]
    return signal_model("FilterBank", inputs, [((channels,), "uint64")], num_channels=channels)


def test_filter_bank_with_pieces_that_overlap_or_are_empty():
    assert_matches(filter_bank([2, 4, 0, 8, 16], [0, 4, 0, 12, 20], [4, 8, 0, 8, 8]), steps=4)


def tf_spectrum(shape, lengths, *steps):
    """Each step is a code, and any constant inputs."""
    model = TfliteModel()
    x = model.op("RFFT2D", [model.input(shape, "float32"), model.constant(lengths)], model.tensor("complex64"))
    for code, *constants in steps:
        result = model.tensor("float32" if code in ("COMPLEX_ABS", "REAL", "IMAG") else "complex64")
        x = model.op(code, [x, *map(model.constant, constants)], result)
    return model


@pytest.mark.parametrize("part", ["COMPLEX_ABS", "REAL", "IMAG"])
@pytest.mark.parametrize(
    ("shape", "moves"),
    [
        ((1, 5, 1, 32), [("RESHAPE", [1, -1, 17])]),
        ((2, 2, 3, 1, 25), [("SQUEEZE",), ("EXPAND_DIMS", -1)]),
        ((3, 40), []),
    ],
)
def test_a_spectrum_as_tf_signal_writes_it(shape, moves, part):
    assert_matches(tf_spectrum(shape, [1, 32], *moves, (part,)), run_litert, atol=1e-5)


@pytest.mark.parametrize("part", ["REAL", "IMAG"])
@pytest.mark.parametrize("shape", [(4, 8), (2, 3, 7), (1, 2, 6, 9), (1, 8)])
def test_a_transform_along_two_axes(shape, part):
    assert_matches(tf_spectrum(shape, [4, 8], (part,)), run_litert, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: transform("Rfft", (14,), 14, "int16"), "no prime factor but"),
        (lambda: transform("Rfft", (20,), 16, "int16"), "at most `length` samples"),
        (lambda: transform("Irfft", (16,), 16, "int16"), "has 18 values"),
        (lambda: tf_spectrum((1, 8), [1, 8]), "is complex"),
        (lambda: tf_spectrum((1, 8), [1, 8], ("NEG",), ("REAL",)), "is complex"),
        (lambda: filter_bank([0, 20], [0, 4], [4, 8]), "more bins than the 24"),
        (lambda: filter_bank([0, 4], [0, 24], [4, 8]), "outside its weights"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(InputError, match=message):
        model().graph()
