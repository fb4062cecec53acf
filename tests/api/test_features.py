"""--features, against the libraries that the front ends stand for and against running two models in turn."""

import json
import zlib

import numpy as np
import pytest
from pymicro_features import MicroFrontend

import aotc
from aotc import InputError, Options
from aotc.compiler.importing import import_fully
from aotc.frontend.microfrontend import BYTE_SCALE, FEATURE_SCALE
from aotc.frontend.text import format_graph
from aotc.ir import DType, GraphBuilder, Quant, State, Tensor, TensorType
from aotc.ops.linear import Dense
from aotc.ops.movement import Reshape
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.reference import Reference
from aotc.ops.signal.fft import Rfft
from aotc.ops.signal.framing import Frame
from tests.support.running import assert_compiles_exactly

FEATURES = Quant.per_tensor(BYTE_SCALE, -128)


def passing(shape, dtype=DType.INT8, quant=FEATURES):
    """A model whose output is its input."""
    builder = GraphBuilder()
    x = builder.input("x", TensorType(shape, dtype, None if dtype is DType.FLOAT32 else quant))
    return builder.finish({"y": builder.add(Reshape(shape=shape), x)})


def sound(samples):
    """Noise and tones at all levels, with silence and the extremes between them."""
    rng, count = np.random.default_rng(0), samples // 800 + 1
    tones = np.sin(rng.uniform(0, np.pi, (count, 1)) * np.arange(800)) * 32767
    loud = np.where(rng.random((count, 1)) < 0.5, tones, rng.choice([-32768, 32767], (count, 800))).astype(np.int16)
    return (loud >> rng.integers(-4, 17, (count, 1), np.int16).clip(0)).ravel()[:samples]


def esphome_features(samples):
    frontend, chunks = MicroFrontend(), np.pad(samples, (320, 0)).reshape(-1, 160)
    frames = [frontend.process_samples(chunk.tobytes()).features for chunk in chunks]
    return np.rint(np.array(frames[2:]) / FEATURE_SCALE).astype(int)


def test_microwakeword_equals_esphome():
    samples = sound(480 * 120)
    wanted = esphome_features(samples)

    def features(*type):
        return aotc.run(passing((1, 3, 40), *type), samples.reshape(-1, 480), features="microwakeword").outputs["y"]

    np.testing.assert_array_equal(features(DType.FLOAT32).reshape(-1, 40), wanted * FEATURE_SCALE)
    np.testing.assert_array_equal(features().reshape(-1, 40), np.minimum((wanted * 256 + 333) // 666 - 128, 127))


@pytest.mark.parametrize("shape", [(1, 8, 40), (1, 320), (1, 1, 40, 8)])
def test_micro_speech_takes_a_clip_or_a_stream(shape):
    samples, model = sound(320 * 8), passing(shape)
    clip = aotc.run(model, np.pad(samples, (160, 0)), features="micro_speech").outputs["y"]
    hops = aotc.run(model, samples.reshape(4, 640), features="micro_speech", hop=2).outputs["y"]
    np.testing.assert_array_equal(hops[-1], clip)
    assert len(np.unique(clip)) > 20
    assert not import_fully(model, Options(features="micro_speech")).graph.states


def test_micro_speech_has_the_tables_of_the_published_preprocessor():
    """The sums are of the constants in TFLite Micro's audio_preprocessor_int8.tflite, as aotc reads them."""
    graph = import_fully(passing((1, 40)), Options(features="micro_speech")).graph
    tables = {
        node.op.name: x.data for node in graph.nodes for x in node.inputs if x.type.elements > 40 and x.is_constant
    }
    assert {name: zlib.crc32(each.tobytes()) for name, each in tables.items()} == {
        "apply_window": 2193602023,
        "filter_bank": 1444291910,
        "pcan": 1178936084,
    }


@pytest.mark.parametrize(
    ("name", "frames", "target"), [("microwakeword", 3, "cortex-m55"), ("micro_speech", 5, "host")]
)
def test_the_c_equals_the_reference(name, frames, target):
    built = assert_compiles_exactly(passing((1, frames, 40)), target, {"features": name})
    assert json.loads(built.files["net.json"])["sample_rate"] == 16000
    assert "#define NET_SAMPLE_RATE 16000" in built.files["net.h"]


@pytest.fixture
def running_sum(tmp_path):
    """A front end with state, of 4 floats."""
    builder, total = GraphBuilder(), Tensor("total", TensorType((4,), DType.FLOAT32))
    y = builder.add(Arithmetic(operation=Operation.ADD), builder.input("x", total.type), total)
    path = tmp_path / "sum.aotc"
    path.write_text(format_graph(builder.finish({"y": y}, [State(total, y, np.zeros(4, np.float32))])))
    return path


@pytest.mark.parametrize("shape", [(1, 4), (1, 12), (1, 3, 4, 1), (1, 4, 3)])
@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8])
def test_a_file_runs_once_for_each_frame(running_sum, shape, dtype):
    model, frames = passing(shape, dtype, Quant.per_tensor(0.5, 3)), np.prod(shape) // 4
    data = np.random.default_rng(0).integers(-4, 5, (2, frames, 4)).astype(np.float32)
    got = aotc.run(model, data, features=running_sum, dequantize=True).outputs["y"]
    wanted = data.reshape(-1, 4).cumsum(0).reshape(data.shape)
    np.testing.assert_array_equal(got.ravel(), (wanted.swapaxes(1, 2) if shape == (1, 4, 3) else wanted).ravel())


def test_a_repeated_file_compiles(running_sum):
    assert_compiles_exactly(passing((1, 3, 4)), options={"features": running_sum}, runs=3)


def test_a_file_of_the_whole_window_hops_by_frames(tmp_path):
    builder, path = GraphBuilder(), tmp_path / "spectra.aotc"
    frames = builder.add(Frame(length=16, step=6), builder.input("x", TensorType((1, 70), DType.INT16)))
    path.write_text(format_graph(builder.finish({"y": builder.add(Rfft(length=16), frames)})))
    built = assert_compiles_exactly(passing((1, 10, 18), DType.INT16), options={"features": path, "hop": 2}, runs=8)
    assert built.signature.inputs[0].shape == (1, 12)
    assert [node.inputs[0].shape for node in built.program.graph.nodes if node.op.name == "rfft"] == [(1, 2, 16)]


def test_a_file_is_relative_to_the_settings(running_sum):
    settings = running_sum.with_name("aotc.toml")
    for given, meant in [("sum.aotc", str(running_sum)), ("micro_speech", "micro_speech")]:
        settings.write_text(f'features = "{given}"')
        assert Options.load(settings).features == meant


def test_calibration_takes_samples():
    builder, rng = GraphBuilder(), np.random.default_rng(0)
    weights = Tensor.constant("weights", rng.normal(size=(8, 80)).astype(np.float32))
    model = builder.finish({"y": builder.add(Dense(), builder.input("x", TensorType((1, 80), DType.FLOAT32)), weights)})
    clips = sound(800 * 24).reshape(24, 800)
    exact = aotc.run(model, clips, features="micro_speech", independent=True).outputs["y"]
    quantized = aotc.calibrate(model, clips, features="micro_speech").model
    got = np.stack([Reference(quantized).run([clip[None]])[0] for clip in clips])
    assert 0 < np.linalg.norm(got - exact) < 0.1 * np.linalg.norm(exact)


def test_bytes_of_another_scale_get_a_warning():
    notes = import_fully(passing((1, 40), quant=Quant.per_tensor(0.5, 0)), Options(features="microwakeword")).notes
    assert "Check that it was trained with it" in notes[0]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (passing((1, 3, 40)), {"features": "microwakewrod"}, "microwakeword"),
        (passing((1, 3, 41)), {"features": "micro_speech"}, "frames of 40 features"),
        (passing((1, 8, 10)), {"features": "micro_speech"}, "not a whole number of those"),
        (passing((1, 40)), {"features": "micro_speech", "input_type": "float32"}, "Leave --input-type out"),
        (passing((1, 40), DType.INT32, None), {"features": "micro_speech"}, "no scale to convert by"),
        (passing((1, 40)), {"features": "missing.tflite"}, "cannot be read"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(InputError, match=message):
        import_fully(model, Options(**options))
