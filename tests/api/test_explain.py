import json
import re
from pathlib import Path

import pytest

import aotc
from aotc.api.explaining import explain
from tests.support.commands import aotc_command
from tests.support.passes import graph_of

ROOT = Path(aotc.__file__).parents[1]
TEXT = """
    input %x: int8[1,6,6,4] {scale=0.1, zero_point=0}
    const %w: int8[8,3,3,4] {scale=0.01, zero_point=0} = random(seed=1)
    %p = pad(%x, padding=((0, 0), (1, 1), (1, 1), (0, 0))) from "border"
    %s = conv2d(%p, %w) from "features"
    %q = requantize(%s, scale=0.9) from "features"
    %t = sum(%q, axes=(1), scale=3.0) from "column_total"
    %y = reshape(%t, shape=(48)) from "flat"
    output %y"""


def explained(layer):
    return explain(graph_of(TEXT), layer, target="cortex-m4", name="net")


def cited(text, folder):
    """The lines that each `file:line` points at."""
    return [
        (folder / file).read_text().splitlines()[int(line) - 1] for file, line in re.findall(r"(\S+\.\w+):(\d+)", text)
    ]


def test_a_sum_can_be_followed_to_its_definition_and_its_loop(tmp_path):
    aotc.compile(graph_of(TEXT), tmp_path, target="cortex-m4", name="net")
    (computation,) = explained("total").computations
    assert any(line.startswith(("class Sum(", "@dataclass")) for line in cited(computation.operators[0], ROOT))
    layer, kernel, loop = cited("\n".join(computation.c), tmp_path)[:3]
    assert "void net_layer1(" in layer and computation.c[1].split()[1].rstrip(",") in kernel and "for (" in loop


def test_it_tells_the_passes_the_rivals_and_the_buffers():
    explanation = explained("border")
    assert list(explanation.passes) == ["fuse_padding", "fuse_tails"]
    (computation,) = explanation.computations
    assert any("slower, at an estimated" in line for line in computation.not_chosen)
    assert any("this does not hold: The layer is depthwise." in line for line in computation.not_chosen)
    assert "reads 'w', int8[8,3,3,4], in flash" in computation.buffers


def test_a_view_has_no_code():
    assert "needs no code" in str(explained("flat"))


def test_a_misspelt_layer_gets_a_suggestion():
    with pytest.raises(aotc.InputError, match="Did you mean 'features'"):
        explained("faetures")


def test_the_command_prints_json(tmp_path):
    (tmp_path / "model.aotc").write_text(f"aotc 1\n{TEXT}")
    done = aotc_command("explain", tmp_path / "model.aotc", "features", "--target", "host", "--json")
    assert json.loads(done.stdout)["layer"] == "features"
