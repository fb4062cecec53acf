"""Small models with named layers, and the command line run as a user runs it."""

import contextlib
import io
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np

from aotc import builder as b
from aotc.cli import main
from aotc.frontend.text import format_graph
from aotc.ir import State, Tensor
from aotc.ops.binary import Add
from tests.support.graphs import Network

LAYERS = ("conv2d_0", "conv2d_3", "conv2d_6")
_PLAIN = {"strides": (1, 1), "dilations": (1, 1), "padding": "same", "gain": 1, "activation": "none", "has_bias": True}


def three_convolutions(middle_filters=8, size=6):
    net = Network(np.random.default_rng(3))
    x = net.input((1, size, size, 4))
    for filters in (8, middle_filters, 4):
        x = net.conv(x, filters, (3, 3), **_PLAIN)
    return net.finish(x)


def float_classifier(filters=22):
    """Has a layer for each family of float tiles, and enough filters for them to need the caller's registers."""
    rng, padding = np.random.default_rng(0), ((1, 1), (1, 1))
    x = b.conv2d(b.input("x", (1, 6, 5, 3), "float32"), rng.normal(0, 0.3, (filters, 3, 3, 3)), padding=padding)
    x = b.conv2d(b.clamp(x, low=0, high=2), rng.normal(0, 0.3, (filters, 3, 3, 1)), padding=padding)
    x = b.reshape(b.max_pool(x, size=(2, 2)), shape=(1, 6 * filters))
    return b.model(b.dense(x, rng.normal(0, 0.2, (5, 6 * filters))))


def accumulator():
    """Gives the sum of all its inputs since a reset."""
    net = Network(np.random.default_rng(0))
    x = net.input((1, 4))
    total = Tensor("total", x.type)
    result = net.builder.add(Add(scale=x.type.scale, zero_point=x.type.zero_point), x, total, origins=["sum"])
    return net.builder.finish({"sum": result}, [State(total, result, np.full(x.shape, x.type.zero_point, np.int8))])


def saved(graph, path):
    path.write_text(format_graph(graph))
    return path


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str


def aotc_command(*arguments):
    """In this process, for speed. An exception that would have been a traceback fails the test."""
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["aotc", *map(str, arguments)]),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, stdout.getvalue(), stderr.getvalue())
