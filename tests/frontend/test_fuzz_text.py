"""Fuzzes the files that people edit: the text form, boards, rigs, settings and data."""

import io
import re
from pathlib import Path

import numpy as np
import pytest

from aotc import Options
from aotc.data import read_cases
from aotc.device.project import project_files
from aotc.formats import ProjectFormat
from aotc.frontend.text import format_graph
from aotc.ir import DType, Quant, Tensor, TensorType
from aotc.rigs import read_rig
from aotc.targets.boards import find_board
from tests.support import arithmetic_cases, graphs
from tests.support.commands import accumulator
from tests.support.fuzz import FLOATS, INTEGERS, compiling, fuzz, mutate
from tests.support.handwritten import INTERFACE
from tests.support.layout_graphs import random_nchw_graph

pytestmark = pytest.mark.soak

ROOT = Path(__file__).parents[2]
NUMBERS = [str(each).encode() for each in (*INTEGERS, *FLOATS, *range(9), 10**30)]
TOKENS = [*NUMBERS, *b"""( ) [ ] { } , = | % " ' # \\ . : true false [] () {} "" \n \0 \xff""".split(b" ")]
WORD = re.compile(rb"-?\d[\w.+-]*|[A-Za-z_]\w*")


def mutate_words(rng, text):
    """Mostly puts a number for a number, or one of the file's words for another, which keeps to the grammar."""
    if rng.random() < 0.3:
        return mutate(rng, text, TOKENS)
    for _ in range(rng.choice([1, 1, 2, 3])):
        outside_data = re.sub(rb"= \[[-\d\s,.e]{40,}\]|= \"[^\"]{40,}\"", lambda data: b" " * len(data[0]), text)
        words = list(WORD.finditer(outside_data))
        word, other = (words[index] for index in rng.integers(len(words), size=2))
        new = NUMBERS[rng.integers(len(NUMBERS))] if word[0].lstrip(b"-")[:1].isdigit() else other[0]
        text = text[: word.start()] + new + text[word.end() :]
    return text


def seed_graphs():
    rng = np.random.default_rng(0)
    yield from (arithmetic_cases.draw(family, rng) for family in arithmetic_cases.ALL * 4)
    yield from graphs.layers(0, 15, [graphs.conv_layer, graphs.depthwise_layer, graphs.dense_layer])
    yield from map(random_nchw_graph, range(10))
    yield accumulator()


def test_mutated_graphs(tmp_path):
    seeds = [format_graph(graph, types=False).encode() for graph in seed_graphs()]
    outcomes = fuzz(compiling(tmp_path / "model.aotc"), seeds, 400, mutate=mutate_words)
    assert outcomes["compiled"] > 20 and outcomes["refused"] > 20


def assert_survives(read, path, seeds, mutate=mutate_words):
    def attempt(contents):
        path.write_bytes(contents)
        read(path)

    outcomes = fuzz(attempt, seeds, 400, mutate=mutate)
    assert outcomes["accepted"] > 10 and outcomes["refused"] > 10


def test_mutated_boards(tmp_path):
    seeds = [path.read_bytes() for path in sorted(ROOT.glob("aotc/targets/boards/*.toml"))]
    project = lambda path: project_files(ProjectFormat.PLATFORMIO, find_board(path), [INTERFACE], {})  # noqa: E731
    assert_survives(project, tmp_path / "board.toml", seeds)


def test_mutated_rigs(tmp_path):
    rig = (ROOT / "hil/rig.toml").read_bytes().partition(b"\n")[2]
    lab = b"version = 1\n" + rig.partition(b"#\n")[2].replace(b"# ", b"") + b"baud = 9600\ntimeout = 5\ndtr = false\n"
    settings = b'version = 1\n[devices.a]\ntarget = "host"\nram-limit = "24K"\ninput-mean = ["1,2"]\noptimize = "ram"\n'
    assert_survives(lambda path: read_rig(path, Options()), tmp_path / "rig.toml", [rig, lab, settings])


def test_mutated_data(tmp_path):
    def saved(save):
        save(contents := io.BytesIO(), np.linspace(-3, 3, 12).reshape(2, 6))
        return contents.getvalue()

    inputs = [Tensor("x", TensorType((1, 2, 3), DType.INT8, Quant.per_tensor(0.5, -10)))]
    seeds = [*map(saved, [np.save, np.savez, np.savez_compressed, np.savetxt]), b"label;a;b;c;d;e;f\n1;2,5;3;4;5;6;7\n"]
    assert_survives(lambda path: read_cases(path, inputs), tmp_path / "data", seeds)
