"""Small models as TensorFlow 2.22 exported them, with the outputs of TFLite Micro or, if it refuses one, of LiteRT."""

from pathlib import Path

import numpy as np
import pytest

from aotc.frontend import load
from aotc.ops.reference import Reference
from aotc.passes.sequences import unwrap_sequences
from tests.support.running import assert_compiles_exactly

EXPORTS = Path(__file__).parent / "exports"


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("*.tflite")), ids=lambda path: path.stem)
def test_the_reference_gives_the_runtime_s_outputs(path):
    recorded, reference = np.load(path.with_suffix(".npz")), Reference(load(path))
    for case, x in enumerate(recorded["in0"]):
        if "sequence" not in recorded:
            reference.reset()
        for index, y in enumerate(reference.run([x])):
            np.testing.assert_array_equal(y, recorded[f"out{index}"][case], strict=True)


@pytest.mark.parametrize(
    "name", ["embedding_text", "slice_pad_transpose", "tcn_causal_dynamic_batch", "transformer_block"]
)
def test_the_c_gives_the_reference_s(name):
    assert_compiles_exactly(load(EXPORTS / f"{name}.tflite"))


@pytest.mark.parametrize(
    ("name", "wanted", "unwanted"),
    [
        ("har_conv1d", "conv1d", {"conv2d", "reshape"}),
        ("tcn_causal_dynamic_batch", "conv1d", {"conv2d", "transpose"}),
        ("unet_upsampling", "repeat", {"tile", "reshape"}),
    ],
)
def test_the_converter_s_idioms_are_undone(name, wanted, unwanted):
    names = {node.op.name for node in unwrap_sequences(load(EXPORTS / f"{name}.tflite")).nodes}
    assert wanted in names and not names & unwanted
