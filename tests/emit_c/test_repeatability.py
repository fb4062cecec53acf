"""The emitted bytes depend on the model and the options alone."""

import hashlib
import re
from types import SimpleNamespace

import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.kernels import code
from aotc.kernels.literals import literal
from aotc.options import Options
from tests.support import arithmetic_cases
from tests.support.commands import three_convolutions
from tests.support.passes import graph_of


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.1, "0.1f"), (-0.0, "-0.0f"), (3.0, "3.0f"), (2.5e-5, "2.5e-05f"), (1e6, "1e+06f"), (2.0**24, "1.6777216e+07f")],
)
def test_a_float_has_one_spelling(value, text):
    assert literal(value) == text and np.float32(text[:-1]) == np.float32(value)


def test_no_name_comes_from_how_python_prints_a_type(monkeypatch):
    hashed, sha256, rng = [], hashlib.sha256, np.random.default_rng(0)
    monkeypatch.setattr(code, "hashlib", SimpleNamespace(sha256=lambda text: hashed.append(text) or sha256(text)))
    for family in arithmetic_cases.ALL:
        assert build(arithmetic_cases.draw(family, rng), Options(target="cortex-m4")).files
    assert hashed and [text for text in hashed if re.search(rb"numpy|typing\.|<class ", text)] == []


def test_how_numpy_prints_changes_no_file():
    rng = np.random.default_rng(0)
    builds = [(arithmetic_cases.draw(family, rng), "host") for family in arithmetic_cases.ALL]
    builds += [(three_convolutions(), core) for core in ("cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc-zve32x")]

    def files():
        return [build(graph, Options(target=core, bindings="cpp,rust,python")).files for graph, core in builds]

    with np.printoptions(legacy="1.13", precision=2, threshold=2):
        legacy = files()
    assert files() == legacy


def test_the_build_id_covers_the_header_but_not_the_name():
    def build_id(scale, name):
        graph = graph_of(f"input %x: int8[4] {{scale={scale}, zero_point=0}} output %x")
        return build(graph, Options(target="host", name=name)).signature.build_id

    assert build_id(0.5, "first") == build_id(0.5, "second") != build_id(0.25, "first")
