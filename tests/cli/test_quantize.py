import json

import numpy as np
import pytest

from tests.support.commands import aotc_command
from tests.support.float_models import build


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    built = build("regressor", tmp_path)
    np.save("typical.npy", built.typical)
    return built.path


def test_the_saved_text_compiles_to_what_the_flag_gives(model, tmp_path):
    (tmp_path / "aotc.toml").write_text('[quantize]\ncalibrate = "typical.npy"\nmin-snr = 25\noutput = "net.aotc"')
    said = aotc_command("quantize", model)
    assert said.status == 0 and "int16" in said.stdout and "signal-to-noise ratio" in said.stdout
    flags = ["--calibrate", "typical.npy", "--min-snr", "25"]
    direct = aotc_command("compile", model, *flags, "-t", "host", "-o", "direct", "--json")
    aotc_command("compile", "net.aotc", "-t", "host", "-o", "saved")
    assert (tmp_path / "direct/model_weights.c").read_text() == (tmp_path / "saved/model_weights.c").read_text()
    account = json.loads(aotc_command("quantize", model, "--json").stdout)["quantization"]
    assert account == json.loads(direct.stdout)["quantization"]
    assert account["goal_db"] == 25 <= account["outputs"][0]["snr_db"]


def test_a_bad_result_is_not_quiet(model, tmp_path):
    flags = ["--calibrate", "typical.npy", "--precision", "*=int8"]
    for command in (["quantize"], ["compile", "-t", "host", "-o", "out"]):
        outcome = aotc_command(*command, model, *flags, "--report", "page.html")
        assert "Warning: The quantized model has a signal-to-noise ratio of -" in outcome.stdout
        assert 'class="warning"' in (page := (tmp_path / "page.html").read_text()) and "bar short" in page
    outcome = aotc_command("quantize", model, *flags, "--min-snr", "20", "-o", "net.aotc")
    assert outcome.status == 3 and "short of the goal" in outcome.stderr and not (tmp_path / "net.aotc").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["quantize"], "Give them with --calibrate"),
        (["opt", "--precision", "int4"], "Add --calibrate"),
        (["quantize", "--calibrate", "typical.npy", "--min-snr", "nan"], "from 0 to 120 decibels"),
        (["quantize", "--calibrate", "typical.npy", "-o", "regressor.onnx"], "would be lost"),
    ],
)
def test_bad_usage(model, words, message):
    outcome = aotc_command(*words, model)
    assert outcome.status == 2 and message in outcome.stderr
