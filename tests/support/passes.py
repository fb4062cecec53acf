import numpy as np

from aotc.frontend.text import format_graph, parse
from aotc.ir import verify
from aotc.ops.reference import evaluate
from tests.support.graphs import random_inputs


def graph_of(text):
    return parse(f"aotc 1\n{text}")


def assert_same_outputs(before, after, runs=3):
    verify(after)
    rng = np.random.default_rng(0)
    for _ in range(runs):
        inputs = random_inputs(rng, before)
        for expected, actual in zip(evaluate(before, inputs), evaluate(after, inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def assert_rewrites(apply, before, after=None):
    """Text in and text out, keeping the outputs. Without `after`, the pass must change nothing."""
    graph = graph_of(before)
    result = apply(graph)
    assert format_graph(result, types=False) == format_graph(graph_of(after or before), types=False)
    assert_same_outputs(graph, result)
