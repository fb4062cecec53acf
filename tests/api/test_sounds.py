"""Sound files as input, as people save them."""

import json
import struct

import numpy as np
import pytest
import soundfile

import aotc
from aotc import InputError
from aotc import builder as b
from aotc.ir import DType, Quant
from tests.support.commands import aotc_command, saved
from tests.support.media import passing, running_sum

RATE = 16000
CLIP = passing((1, 1600), DType.INT16)


def tone(rate=RATE, seconds=0.1):
    times = np.arange(round(rate * seconds)) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * times) * np.hanning(len(times))


def write(path, samples, rate=RATE, **format):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **format)
    return path


def heard(path, model=CLIP, **options):
    results = aotc.run(model, path, **options)
    return results.outputs["y"], " ".join(results.notes)


def test_16_bit_samples_arrive_as_they_are(tmp_path):
    samples = np.linspace(-32768, 32767, 1600).astype(np.int16)
    got, notes = heard(write(tmp_path / "x.wav", samples), sample_rate=RATE)
    assert (got.tolist(), notes) == ([samples.tolist()], "")


@pytest.mark.parametrize(
    ("name", "format", "subtype", "steps"),
    [
        ("x.wav", "WAV", "PCM_U8", 256),
        ("X.WAV", "WAV", "PCM_24", 1),
        ("x.wav", "WAV", "FLOAT", 1),
        ("x.wav", "WAVEX", "PCM_32", 1),
        ("x.wav", "RF64", "DOUBLE", 1),
        ("x.wav", "WAV", "ULAW", 512),
        ("x.flac", "FLAC", "PCM_24", 1),
        ("recording", "AIFF", "PCM_16", 1),
    ],
)
def test_any_encoding_gives_the_same_samples(tmp_path, name, format, subtype, steps):
    got, _ = heard(write(tmp_path / name, tone(), format=format, subtype=subtype))
    assert np.abs(got - tone() * 32768).max() <= steps


def test_stereo_at_another_rate_is_converted_with_a_note(tmp_path):
    got, notes = heard(write(tmp_path / "x.wav", tone(44100)[:, None] * [1.5, 0.5], 44100), sample_rate=RATE)
    assert np.abs(got - tone() * 32768).max() < 30
    assert "averaged" in notes and "from 44,100 to 16,000 Hz" in notes


def test_a_file_from_a_pipe_has_no_length_in_its_header(tmp_path):
    path = write(tmp_path / "x.wav", tone())
    wanted, contents = heard(path)[0], path.read_bytes()
    path.write_bytes(contents[:4] + b"\xff" * 4 + contents[8:40] + b"\xff" * 4 + contents[44:])
    np.testing.assert_array_equal(heard(path)[0], wanted)


@pytest.mark.parametrize(
    ("dtype", "quant", "full_scale"),
    [
        (DType.FLOAT32, None, 1),
        (DType.INT8, Quant.per_tensor(1 / 128, 0), 128),
        (DType.INT8, Quant.per_tensor(256, 0), 128),
    ],
)
def test_other_inputs_get_their_own_scale(tmp_path, dtype, quant, full_scale):
    got, _ = heard(write(tmp_path / "x.wav", tone(), subtype="FLOAT"), passing((1, 1600, 1), dtype, quant))
    np.testing.assert_allclose(got.ravel(), tone() * full_scale, atol=0.501 if quant else 1e-7)


@pytest.mark.parametrize(
    ("count", "runs", "note"), [(100, 1, "silence"), (1700, 1, "its first 0.1 s"), (4000, 3, "silence")]
)
def test_a_clip_is_filled_or_cut_into_windows(tmp_path, count, runs, note):
    samples = np.arange(1, count + 1, dtype=np.int16)
    got, notes = heard(write(tmp_path / "x.wav", samples))
    np.testing.assert_array_equal(got.ravel(), np.pad(samples, (0, 1600))[: runs * 1600])
    assert note in notes


def with_rate(contents, rate):
    return contents[:24] + struct.pack("<II", rate, 2 * rate) + contents[32:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda contents: contents[:1000], "ends after 956 of its 32,000 bytes"),
        (lambda contents: contents[:20], "cannot be read as sound"),
        (lambda contents: contents[:40] + bytes(4), "no samples"),
        (lambda contents: with_rate(contents, 1), "more than 134,217,728 samples"),
        (lambda _: b"", "empty"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_damaged_or_huge_file_is_refused(tmp_path, change, message):
    path = write(tmp_path / "x.wav", tone(seconds=1))
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=rf"x\.wav: .*{message}"):
        heard(path, sample_rate=RATE)


@pytest.mark.parametrize("sample", [np.nan, 20000])
def test_floats_far_beyond_full_scale_are_refused(tmp_path, sample):
    with pytest.raises(InputError, match="full scale is 1"):
        heard(write(tmp_path / "x.wav", np.array([0.0, sample]), subtype="FLOAT"))


@pytest.mark.parametrize(
    "model",
    [passing((1, 1960), DType.INT8, Quant.per_tensor(0.1, -128)), passing((1, 49, 480), DType.INT16), passing((1, 40))],
)
def test_a_model_of_features_is_not_given_samples(tmp_path, model):
    with pytest.raises(InputError, match="--features"):
        heard(write(tmp_path / "x.wav", tone()), model)


def test_frames_are_not_cut_by_a_guess_at_their_step(tmp_path):
    front = b.model(b.apply_window(b.input("x", (1, 480), "int16"), np.ones(480, np.int16), shift=0))
    with pytest.raises(InputError, match="how far its frames overlap"):
        heard(write(tmp_path / "x.wav", tone()), front)


@pytest.mark.parametrize("suffix", ["flac", "ogg"])
def test_half_a_compressed_file_is_refused(tmp_path, suffix):
    path = write(tmp_path / f"x.{suffix}", np.random.default_rng(0).normal(0, 0.1, 4 * RATE))
    assert len(heard(path)[0]) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="again"):
        heard(path)


def test_rates_that_disagree_are_refused(tmp_path):
    write(tmp_path / "a.wav", tone())
    write(tmp_path / "b.wav", tone(8000), 8000)
    with pytest.raises(InputError, match=r"b\.wav: It has 8,000 Hz.*--sample-rate"):
        heard(tmp_path)
    with pytest.raises(InputError, match="takes 16,000 Hz"):
        heard(tmp_path, passing((1, 40)), features="microwakeword", sample_rate=8000)


def pulses(*heights):
    """Each adds its height to a running sum, and lasts for one run."""
    return np.repeat(heights, 160) / 160


def test_run_shows_a_streams_scores_over_time(tmp_path):
    model = saved(running_sum(), tmp_path / "sum.aotc")
    path = write(tmp_path / "x.wav", pulses(*[0] * 50, 0.75, -0.75, *[0] * 48), subtype="FLOAT")
    lines = aotc_command("run", model, "--input", path).stdout.splitlines()
    assert lines[-1] == "The peak is 0.750, at 0.51 s."
    assert [line.split()[:4] for line in lines if "#" in line] == [["0.50", "to", "0.55", "0.750"]]
    (file,) = json.loads(aotc_command("run", model, "--input", path, "--json").stdout)["files"]
    assert (file["runs"], file["seconds_per_run"]) == (100, 0.01)
    assert file["peaks"] == [{"score": pytest.approx(0.75), "seconds": 0.51}]


def test_a_stream_restarts_with_each_file_and_is_judged_by_its_peak(tmp_path):
    clips = {"no/a": (0.2, 0.2), "no/b": (0.2, 0.2), "yes/a": (0.3, 0.3, -0.6), "yes/b": (0.1, 0.1)}
    for name, heights in clips.items():
        write(tmp_path / f"{name}.wav", pulses(*heights), subtype="FLOAT")
    for place in ({}, {"target": "host"}):
        files = aotc.run(running_sum(), tmp_path, **place).files
        assert [file.score for file in files] == pytest.approx([0.4, 0.4, 0.6, 0.2], abs=1e-5)
    verdict = aotc.verify(running_sum(), tmp_path, target="host")
    assert (bool(verdict), verdict.cases, verdict.accuracy) == (True, 9, 0.75)
    assert aotc.verify(running_sum(), tmp_path, target="host", cases=8).accuracy == 1


def test_calibrating_on_sounds_equals_calibrating_on_their_samples(tmp_path):
    rng = np.random.default_rng(0)
    model = b.model(b.dense(b.input("x", (1, 80), "float32"), rng.normal(0, 0.1, (2, 80))))
    clips = rng.integers(-3000, 3000, (4, 800), np.int16)
    for index, clip in enumerate(clips):
        write(tmp_path / "sounds" / "ab"[index // 2] / f"{index}.wav", clip)
    labelled = {"samples": clips, "labels": np.array([0, 0, 1, 1])}
    from_files, from_arrays = (
        aotc.calibrate(model, data, features="micro_speech").quantization for data in (tmp_path / "sounds", labelled)
    )
    assert from_files == from_arrays
    assert from_files.accuracy is not None
