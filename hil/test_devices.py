"""Runs every model in models/ on every device of the rig. See docs/hil.md."""

from pathlib import Path

import pytest

import aotc

MODELS = sorted(path for path in Path(__file__).with_name("models").iterdir() if not path.name.startswith("."))


@pytest.mark.parametrize("model", MODELS, ids=[path.stem for path in MODELS])
def test_the_device_computes_what_the_reference_does_within_its_stack(aotc_device, model, tmp_path, record_property):
    result = aotc.verify(model, options=aotc_device, save_input=tmp_path / "mismatch.npz")
    assert result, str(result)
    record_property(result.counter, result.count)
    promised = aotc.compile(model, tmp_path, aotc_device).signature.memory.stack
    assert (result.stack_bytes or 0) <= promised or "-O0" in aotc_device.cflags


def test_the_counter_runs_in_every_layer(aotc_device):
    assert all(layer.count > 0 for layer in aotc.profile(MODELS[0], options=aotc_device).layers if layer.macs)
