"""TFLite Micro's Signal operators from bands to features, and those that buffer samples, against that runtime."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from aotc.errors import InputError
from aotc.ops.reference import Reference
from tests.support.bands import hard_squares, of_every_length, random_gains, random_subtraction
from tests.support.running import assert_compiles_exactly
from tests.support.tflite_models import assert_matches, random_array, run_micro, signal_model

BANDS = ((301,), "uint32")
VALID = ((), "bool")


def bands(rng, operands=1, runs=6):
    return [[of_every_length(rng, *BANDS) for _ in range(operands)] for _ in range(runs)]


def test_square_root():
    x = hard_squares(np.random.default_rng(0), 500)
    model = signal_model("FilterBankSquareRoot", [(x.shape, "uint64"), ((), "int32")], [(x.shape, "uint32")])
    assert_matches(model, steps=[[x, np.array(bits, np.int32)] for bits in (0, 1, 15, 31)])


def subtraction(op, channels=301):
    return signal_model(
        "FilterBankSpectralSubtraction",
        [BANDS],
        [BANDS, BANDS],
        num_channels=channels,
        smoothing=op.smoothing[0],
        alternate_smoothing=op.smoothing[1],
        one_minus_smoothing=op.retention[0],
        alternate_one_minus_smoothing=op.retention[1],
        min_signal_remaining=op.floor,
        spectral_subtraction_bits=op.fraction_bits,
        smoothing_bits=op.extra_bits,
        clamping=op.clamping,
    )


@pytest.mark.parametrize("seed", range(8))
def test_spectral_subtraction(seed):
    rng = np.random.default_rng(seed)
    assert_matches(subtraction(random_subtraction(rng)), steps=bands(rng))


@pytest.mark.parametrize("shift", [0, 6, 20, 40])
def test_pcan(shift):
    rng = np.random.default_rng(shift)
    model = signal_model("PCAN", [BANDS, BANDS, random_gains(rng)], [BANDS], snr_shift=shift)
    assert_matches(model, steps=bands(rng, 2))


@pytest.mark.parametrize(("scale", "shift"), [(64, 3), (1, 0), (1600, 0), (2900, 1), (65536, 0), (2**31 - 1, 31)])
def test_log(scale, shift):
    model = signal_model("FilterBankLog", [BANDS], [((301,), "int16")], output_scale=scale, input_correction_bits=shift)
    assert_matches(model, steps=bands(np.random.default_rng(0), runs=20))


@pytest.mark.parametrize("length", [0, 3, 8, 21])
@pytest.mark.parametrize("shape", [(8,), (2, 3, 8)])
def test_delay(shape, length):
    assert_matches(signal_model("Delay", [(shape, "int16")], [(shape, "int16")], delay_length=length), steps=6)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize(("shape", "step"), [((1, 9), 2), ((2, 3, 8), 5), ((4, 6), 6)])
def test_overlap_add(shape, step, dtype):
    result, code = ((*shape[:-2], shape[-2] * step), dtype), getattr(schema.TensorType, dtype.upper())
    assert_matches(signal_model("OverlapAdd", [(shape, dtype)], [result], T=code, frame_step=step), steps=6)


def assert_matches_where_valid(model):
    """Elsewhere the output stays as it was, or is partly written."""
    graph, rng = model.graph(), np.random.default_rng(0)
    steps, reference = [[random_array(rng, graph.inputs[0].shape, "int16")] for _ in range(12)], Reference(graph)
    last = None
    for inputs, (wanted, should_be_valid) in zip(steps, run_micro(model, steps), strict=True):
        got, is_valid = reference.run(inputs)
        assert is_valid == should_be_valid
        last = wanted if is_valid else last
        np.testing.assert_array_equal(got, np.where(got, wanted, 0) if last is None else last)
    assert last is not None


def framer(shape, length, step, prefill):
    frames = ((*shape[:-1], shape[-1] // step, length), "int16")
    return signal_model(
        "Framer", [(shape, "int16")], [frames, VALID], frame_size=length, frame_step=step, prefill=prefill
    )


@pytest.mark.parametrize("prefill", [False, True])
@pytest.mark.parametrize(
    ("shape", "length", "step"), [((4,), 12, 4), ((2, 6), 11, 3), ((1, 8), 4, 4), ((2, 2, 6), 3, 2)]
)
def test_framer(shape, length, step, prefill):
    assert_matches_where_valid(framer(shape, length, step, prefill))


def test_framer_with_gaps():
    assert_matches_where_valid(framer((10,), 3, 5, prefill=False))


def stacker(left, right, step):
    context = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
    stack = ((5 * (left + right + 1),), "int16")
    return signal_model("Stacker", [((5,), "int16")], [stack, VALID], num_channels=5, **context)


@pytest.mark.parametrize("context", [(0, 0, 1), (2, 0, 1), (0, 2, 1), (1, 0, 2), (3, 2, 3), (0, 3, 4)])
def test_stacker(context):
    assert_matches_where_valid(stacker(*context))


@pytest.mark.parametrize("model", [lambda: stacker(3, 2, 3), lambda: framer((2, 6), 11, 3, prefill=False)])
def test_the_buffers_compile(model):
    assert_compiles_exactly(model().graph(), runs=8, cflags="-O1")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: framer((10,), 8, 4, True), "no multiple of its step"),
        (lambda: framer((10,), 3, 5, True), "cannot prefill"),
        (lambda: stacker(1, 0, 3), "a step within its stack"),
        (lambda: stacker(1, 0, 0), "stacker_step cannot be 0"),
        (lambda: subtraction(random_subtraction(np.random.default_rng(0)), 40), "say 40 channels"),
        (lambda: signal_model("PCAN", [BANDS, BANDS, np.zeros(9, np.int16)], [BANDS], snr_shift=6), "at least 125"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(InputError, match=message):
        model().graph()
