import json
import subprocess
import sys
from pathlib import Path

import pytest

from aotc.api.operators import find_operators, supported_codes
from aotc.frontend import tflite
from aotc.frontend.spellings import tflite_codes
from aotc.frontend.tflite.reader import read_model
from aotc.kernels.catalogue import PORTABLE, kernels_in, origin
from aotc.targets import tuned_kernels
from aotc.targets.cores import TARGETS
from tests.support.commands import aotc_command
from tests.support.tflite_seeds import seed_models

ROOT = Path(__file__).parents[2]


def test_the_operator_page_is_current():
    # In a process of its own, where no test has defined an operator.
    generated = subprocess.run([sys.executable, "-m", "aotc", "ops"], capture_output=True, text=True, check=True).stdout
    assert (ROOT / "docs/operators.md").read_text(encoding="utf-8") == generated, "run `aotc ops > docs/operators.md`"


def test_one_operator():
    text = aotc_command("ops", "mirror_pad").stdout
    assert "mirror_pad(%x, padding, mode=reflect)" in text and "none is negative" in text and "conv2d" not in text
    assert "MIRROR_PAD  aotc/frontend/tflite/" in text and "StridedCopy  aotc/kernels/" in text


def test_each_location_is_a_definition():
    (dense,) = json.loads(aotc_command("ops", "FULLY_CONNECTED", "--json").stdout)["operators"]
    assert dense["signature"].startswith("dense(%x, %weights") and "Gemm" in dense["onnx"]
    assert {"portable", *TARGETS} - dense["kernels"].keys() == {"host"}
    kernels = {name: place for each in dense["kernels"].values() for name, place in each.items()}
    assert not [name for name in kernels if "Depthwise" in name]
    for name, place in (kernels | dense["tflite"] | dense["onnx"] | {"Dense": dense["defined_at"]}).items():
        file, line = place.split(":")
        assert name.split(".")[-1] in " ".join((ROOT / file).read_text().splitlines()[int(line) - 1 :][:2])


@pytest.mark.parametrize(
    ("name", "words"), [("conv2", "Did you mean 'conv2d'"), ("Conv_2d", "'CONV_2D'"), ("SHAPE", "is supported")]
)
def test_other_names(name, words):
    outcome = aotc_command("ops", name)
    assert outcome.status == 2 and words in outcome.stderr


def test_every_kernel_says_what_it_computes():
    factories = [*kernels_in(PORTABLE), *(each for target in TARGETS.values() for each in tuned_kernels(target))]
    assert [each for each in factories if not origin(each)[1]] == []


def test_a_tflite_operator_becomes_one_that_lists_it():
    for contents in seed_models():
        code, nodes = read_model(contents).operators[0].code, tflite.read(contents).nodes
        assert code == "CALL_ONCE" or any(code in tflite_codes(type(node.op)) for node in nodes), code


def test_only_shapes_and_variables_are_listed_under_no_operator():
    unlisted = set(supported_codes()["tflite"]) - {code for each in find_operators() for code in each.tflite}
    shapes = {"BROADCAST_ARGS", "DENSIFY", "RANGE", "RANK", "REDUCE_PROD", "SHAPE", "ZEROS_LIKE"}
    assert {code for code in unlisted if "VAR" not in code and "CUSTOM" not in code} == shapes
