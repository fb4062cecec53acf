"""Calibration of loops, cells and state, held to the float reference on cases that it has not seen."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import aotc
from aotc.frontend import load
from aotc.ir import DType, GraphBuilder, State, Tensor, TensorType
from aotc.ops.cells import Cell
from aotc.ops.linear import Dense
from aotc.ops.loop import Loop, body_of
from aotc.ops.matmul import MatMul
from aotc.ops.movement import Concat, Slice
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.recurrent import Lstm, Svdf
from aotc.ops.reference import Reference
from aotc.quantize.calibration.cells import with_cells
from aotc.quantize.calibration.normal_form import normal_form
from tests.support.running import assert_compiles_exactly

FEATURES, UNITS = 3, 8
KERAS = Path(__file__).parents[1] / "frontend/tflite/loops"


def floats(*shape):
    return TensorType(shape, DType.FLOAT32)


class Steps(GraphBuilder):
    """Each method is a way to spell a step. It takes the input and two states, and gives the next states."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def constant(self, *shape):
        return Tensor.constant("weights", self.rng.normal(size=shape).astype(np.float32) / np.float32(shape[0] ** 0.5))

    def of(self, operation, *operands):
        tensors = (x if isinstance(x, Tensor) else Tensor.constant("number", np.float32(x)) for x in operands)
        return self.add(Arithmetic(operation=Operation(operation)), *tensors)

    def sigmoid(self, x):
        return self.add(Unary(function=Function.LOGISTIC), x)

    def tanh(self, x):
        return self.add(Unary(function=Function.TANH), x)

    def linear(self, x, gates=1):
        product = self.add(MatMul(), x, self.constant(x.shape[1], gates * UNITS))
        return self.of("add", product, self.constant(gates * UNITS))

    def both(self, x, h, gates=1):
        return self.of("add", self.linear(x, gates), self.linear(h, gates))

    def columns(self, x, first, count=1):
        return self.add(Slice(starts=(0, first * UNITS), shape=(x.shape[0], count * UNITS)), x)

    def split(self, x):
        return [self.columns(x, index) for index in range(x.shape[1] // UNITS)]

    def _lstm(self, take, keep, news, show, c):
        c = self.of("add", self.of("mul", keep, c), self.of("mul", take, self.tanh(news)))
        return self.of("mul", self.tanh(c), show), c

    def lstm(self, x, h, c):
        take, keep, news, show = self.split(self.both(x, h, 4))
        return self._lstm(self.sigmoid(take), self.sigmoid(keep), news, self.sigmoid(show), c)

    def lstm_of_one_matrix(self, x, h, c):
        sums = self.linear(self.add(Concat(axis=1), x, h), 4)
        take, show, keep = self.split(self.sigmoid(self.columns(sums, 0, 3)))
        return self._lstm(take, keep, self.columns(sums, 3), show, c)

    def lstm_with_coupled_gates(self, x, h, c):
        keep = self.sigmoid(self.of("add", self.both(x, h), 1))
        return self._lstm(self.of("sub", 1, keep), keep, self.both(x, h), self.sigmoid(self.both(x, h)), c)

    def lstm_of_sums_that_are_no_products(self, x, h, c):
        show, news, keep, take = self.split(self.of("mul", self.linear(x, 4), self.linear(h, 4)))
        return self._lstm(self.sigmoid(take), self.sigmoid(keep), news, self.sigmoid(show), c)

    def lstm_with_a_peephole(self, x, h, c):
        take, keep, news, show = self.split(self.both(x, h, 4))
        c = self._lstm(self.sigmoid(take), self.sigmoid(keep), news, c, c)[1]
        return self.of("mul", self.sigmoid(self.of("add", show, c)), self.tanh(c)), c

    def gru(self, x, h, c):
        own, remembered = self.split(self.linear(x, 3)), self.split(self.linear(h, 3))
        reset, update = (self.sigmoid(self.of("add", remembered[index], own[index])) for index in (0, 1))
        news = self.tanh(self.of("add", own[2], self.of("mul", remembered[2], reset)))
        return self.of("add", self.of("mul", self.of("sub", h, news), update), news), c

    def gru_that_resets_first(self, x, h, c):
        update, reset = self.split(self.sigmoid(self.both(x, h, 2)))
        news = self.tanh(self.both(x, self.of("mul", reset, h)))
        return self.of("add", self.of("mul", self.of("sub", 1, update), h), self.of("mul", update, news)), c

    def rnn(self, x, h, c):
        return self.tanh(self.both(x, self.of("mul", h, 0.5))), c

    def leaky(self, x, h, c, leak=0.05):
        return self.of("add", self.of("mul", h, 1 - leak), self.of("mul", self.tanh(self.both(x, h)), leak)), c


CELLS = {
    Steps.lstm: "lstm_cell",
    Steps.lstm_of_one_matrix: "lstm_cell",
    Steps.lstm_with_coupled_gates: "lstm_cell",
    Steps.lstm_of_sums_that_are_no_products: "lstm_cell",
    Steps.lstm_with_a_peephole: None,
    Steps.gru: "gru_cell",
    Steps.gru_that_resets_first: "gru_cell",
    Steps.rnn: None,
    Steps.leaky: None,
}


def looped(step, steps, batch=1, reverse=False):
    body, graph = Steps(), GraphBuilder()
    x, *states = (body.input("x", floats(batch, width)) for width in (FEATURES, UNITS, UNITS))
    results = step(body, x, *states)
    loop = Loop(steps=steps, carried=2, reverse=reverse, body=body_of(body.inputs, body.nodes, [results[0], *results]))
    zeros = Tensor.constant("zeros", np.zeros((batch, UNITS), np.float32))
    sequence = graph.add_node(loop, (graph.input("x", floats(batch, steps, FEATURES)), zeros, zeros)).outputs[0]
    return graph.finish({"y": sequence})


def tied(step):
    graph, states = Steps(), [Tensor(name, floats(1, UNITS)) for name in "hc"]
    results = step(graph, graph.input("x", floats(1, FEATURES)), *states)
    kept = [State(*pair, np.zeros((1, UNITS), np.float32)) for pair in zip(states, results, strict=True)]
    return graph.finish({"y": graph.linear(results[0])}, [each for each in kept if each.next is not each.current])


def cases(graph, count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, *graph.inputs[0].shape)).astype(np.float32)


def outputs(graph, data):
    reference = Reference(graph)
    return np.array([reference.run([x])[0] for x in data], np.float64)


def decibels(actual, expected):
    return 10 * np.log10(expected.var() / np.square(actual - expected).mean())


def held_out_decibels(graph, quantized, count=4):
    return decibels(*(outputs(each, cases(graph, count, seed=1)) for each in (quantized, graph)))


def cells(graph):
    return [(node.op.name, node.inputs[2].type.dtype) for node in graph.walk() if isinstance(node.op, Cell)]


def carried_types(graph):
    return [x.type.dtype for node in graph.nodes if node.op.bodies for x in node.op.body_inputs.carried]


@pytest.mark.parametrize("step", CELLS)
def test_a_recognised_cell_means_the_same(step):
    graph = looped(step, 5, batch=2)
    recognised, data = with_cells(normal_form(graph)), cases(graph, 2)
    assert cells(recognised) == ([(CELLS[step], DType.FLOAT32)] if CELLS[step] else [])
    np.testing.assert_allclose(outputs(recognised, data), outputs(graph, data), atol=1e-5)


@pytest.mark.parametrize("step", CELLS)
def test_a_loop_becomes_integers(step):
    graph = looped(step, 6, batch=2, reverse=True)
    quantized = aotc.calibrate(graph, cases(graph, 32)).model
    assert cells(quantized) == ([(CELLS[step], DType.INT16)] if CELLS[step] else [])
    assert carried_types(quantized)[0].is_integer
    assert all(node.inputs[1].type.dtype is DType.INT8 for node in quantized.walk() if node.op.has_filters)
    assert held_out_decibels(graph, quantized) > 25


@pytest.mark.parametrize(
    ("step", "types"), [(Steps.lstm, ["int8", "int16"]), (Steps.gru, ["int16"]), (Steps.leaky, ["int16"])]
)
def test_state_does_not_drift_far_beyond_the_calibration_data(step, types):
    graph = with_cells(normal_form(tied(step)))
    quantized = aotc.calibrate(graph, cases(graph, 64)).model
    assert [each.current.type.dtype for each in quantized.states] == types
    actual, expected = (outputs(each, cases(graph, 1000, seed=1)) for each in (quantized, graph))
    first, last = (np.square(actual - expected)[part].mean() for part in (slice(100, 300), slice(800, None)))
    assert last < 2 * first and decibels(actual[800:], expected[800:]) > 28


def test_unrolled_steps_share_their_weights():
    graph = Steps()
    x, h, c = (graph.input("x", floats(1, width)) for width in (FEATURES, UNITS, UNITS))
    for _ in range(3):
        graph.rng = np.random.default_rng(0)
        h, c = graph.lstm(x, h, c)
    recognised = with_cells(normal_form(graph.finish({"y": h})))
    assert list(Counter(node.inputs[1] for node in recognised.nodes if node.op.has_filters).values()) == [3, 3]


@pytest.mark.parametrize("precision", ["int4", "int16", "float32"])
def test_a_precision_for_all_holds_in_a_loop(precision):
    graph = looped(Steps.lstm, 4)
    result = aotc.calibrate(graph, cases(graph, 16), precision=precision)
    assert {layer.precision for layer in result.quantization.layers if layer.macs} == {precision}
    assert sum(layer.macs for layer in result.quantization.layers) == 4 * 4 * UNITS * (FEATURES + UNITS)
    assert cells(result.model) == [("lstm_cell", "float32" if precision == "float32" else "int16")]
    assert held_out_decibels(graph, result.model) > {"int4": 15, "int16": 40, "float32": 100}[precision]


def test_a_fused_lstm_keeps_its_clip():
    graph = Steps()
    gates = graph.add(Dense(), graph.input("x", floats(1, 6, FEATURES)), graph.constant(FEATURES * 32, FEATURES))
    gates = graph.of("mul", graph.add(Slice(starts=(0, 0, 0), shape=(1, 6, 4 * UNITS)), gates), 20)
    zeros = Tensor.constant("zeros", np.zeros((1, UNITS), np.float32))
    model = graph.finish({"y": graph.add_node(Lstm(clip=0.4), (gates, graph.constant(32, 8), zeros, zeros)).outputs[0]})
    quantized = aotc.calibrate(model, cases(model, 32)).model
    assert carried_types(quantized) == ["int8", "int16"] and held_out_decibels(model, quantized) > 25


@pytest.mark.parametrize("rank", [1, 2])
def test_an_svdf_keeps_its_history_in_integers(rank):
    graph, past = Steps(), Tensor("past", floats(1, 4, UNITS))
    features = graph.add(Dense(), graph.input("x", floats(1, 1, FEATURES)), graph.constant(UNITS, FEATURES))
    history = graph.add(Concat(axis=1), past, features)
    y = graph.add(Svdf(rank=rank), history, graph.constant(UNITS, 5), graph.constant(UNITS // rank))
    kept = graph.add(Slice(starts=(0, 1, 0), shape=past.shape), history)
    model = graph.finish({"y": y}, [State(past, kept, np.zeros(past.shape, np.float32))])
    quantized = aotc.calibrate(model, cases(model, 48)).model
    assert quantized.states[0].current.type.dtype is DType.INT8 and held_out_decibels(model, quantized, 50) > 30


def test_a_state_that_has_not_settled_is_warned_of():
    graph = tied(partial(Steps.leaky, leak=0.002))
    (warning,) = aotc.calibrate(graph, cases(graph, 32)).quantization.warnings
    assert "'h' was still growing" in warning


def test_the_layers_that_keras_writes():
    graph = load(KERAS / "keras3_stacked.tflite")
    quantized = aotc.calibrate(graph, cases(graph, 32)).model
    assert cells(quantized) and all(each.is_integer for each in carried_types(quantized))
    assert held_out_decibels(graph, quantized) > 25
    assert_compiles_exactly(quantized)
