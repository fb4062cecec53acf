"""A float model gets all that an integer one does."""

import json

import pytest

from tests.support.commands import aotc_command, float_classifier, saved
from tests.support.tools import require

MACS = [30 * 22 * 27, 30 * 22 * 9, 5 * 132]


@pytest.fixture
def model(tmp_path, monkeypatch):
    require("arm-none-eabi-gcc", "qemu-system-arm")
    monkeypatch.chdir(tmp_path)
    return saved(float_classifier(), tmp_path / "net.aotc")


def test_check_passes_it_against_its_baseline_and_fails_it_once_it_has_grown(model, tmp_path):
    check = ["check", "--board", "mps2-an386", "--cases", "1"]
    assert aotc_command(*check, model, "--save-baseline", "base.json").status == 0
    assert aotc_command(*check, model, "--baseline", "base.json", "--max-growth", "0").status == 0
    outcome = aotc_command(*check, saved(float_classifier(30), tmp_path / "grown.aotc"), "--baseline", "base.json")
    assert (outcome.status, outcome.stdout.count("more than 2% over the baseline")) == (3, 3), outcome


def test_profile_and_its_report_give_each_layer_its_cycles(model, tmp_path):
    profile = json.loads(aotc_command("profile", model, "-t", "cortex-m55", "--json", "--report", "r.html").stdout)
    layers, page = [layer for layer in profile["layers"] if layer["macs"]], (tmp_path / "r.html").read_text()
    assert [layer["macs"] for layer in layers] == MACS
    assert all(0.5 < layer["count"] / layer["macs"] < 4 for layer in layers)
    assert all(f"{layer['count']:,}" in page and layer["name"] in page for layer in layers)


def test_inspect_counts_four_bytes_a_weight(model):
    found = json.loads(aotc_command("inspect", model, "--json").stdout)
    assert [(port["dtype"], port["scale"]) for port in found["inputs"] + found["outputs"]] == [("float32", None)] * 2
    costs = [(layer["macs"], layer["weight_bytes"]) for layer in found["layers"] if layer["macs"]]
    assert costs == list(zip(MACS, [4 * 22 * 27, 4 * 22 * 9, 4 * 5 * 132], strict=True))
