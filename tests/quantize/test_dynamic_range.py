"""Calibration of stages whose small values matter, such as a spectrum before its logarithm."""

import numpy as np
import pytest

import aotc
from aotc.data import read_cases
from aotc.ir import DType, GraphBuilder, Tensor, TensorType
from aotc.ops.linear import Conv1D, Dense
from aotc.ops.plain import Arithmetic, Function, Operation, Unary
from aotc.ops.reference import evaluate
from aotc.ops.softmax import Softmax
from aotc.ops.tail import Relu
from aotc.quantize.calibration.batches import Sweep

LENGTH, BINS, BANDS, SAMPLES = 32, 16, 8, 160


class Layers(GraphBuilder):
    def named(self, name, op, *operands):
        tensors = (x if isinstance(x, Tensor) else Tensor.constant(name, np.float32(x)) for x in operands)
        return self.add(op, *tensors, name=name)

    def bands(self):
        x = self.input("x", TensorType((1, SAMPLES, 1), DType.FLOAT32))
        waves = np.exp(2j * np.pi * np.outer(range(BINS), range(LENGTH)) / LENGTH) * np.hanning(LENGTH)
        parts = (self.named("dft", Conv1D(strides=(16,)), x, each[..., None]) for each in (waves.real, waves.imag))
        squares = (self.named("square", Unary(function=Function.SQUARE), each) for each in parts)
        power = self.named("power", Arithmetic(operation=Operation.ADD), *squares)
        return self.named("mel", Dense(), power, np.eye(BANDS).repeat(2, 1))

    def logarithm(self, x):
        floored = self.named("log", Arithmetic(operation=Operation.ADD), x, 1e-9)
        return self.named("log", Unary(function=Function.LOG), floored)

    def root(self, x):
        return self.named("log", Arithmetic(operation=Operation.POW), x, 0.1)

    def head(self, x):
        return self.named("head", Dense(), x, np.random.default_rng(0).normal(size=(6, x.shape[-1])))


def sound(count, seed=0):
    rng = np.random.default_rng(seed)
    tones = np.sin(np.outer(rng.uniform(0.2, 1, count), range(SAMPLES))) * 10 ** rng.uniform(-1, 0, (count, 1))
    return (tones + 1e-4 * rng.normal(size=tones.shape)).astype(np.float32).reshape(count, 1, SAMPLES, 1)


def decibels(graph, quantized, data):
    actual, expected = (np.array([evaluate(each, [x])[0] for x in data]) for each in (quantized, graph))
    return 10 * np.log10(expected.var() / np.square(actual - expected).mean())


@pytest.mark.parametrize("compress", [Layers.logarithm, Layers.root])
def test_a_compressed_spectrum_stays_precise_and_what_follows_is_8_bits(compress):
    layers = Layers()
    graph = layers.finish({"y": layers.head(compress(layers, layers.bands()))})
    result = aotc.calibrate(graph, sound(24), min_snr=1)
    account = result.quantization
    assert account.precise == ("dft", "square", "power", "mel", "log") and not account.warnings
    assert [layer.precision for layer in account.layers if layer.name == "head"] == ["int8"]
    assert decibels(graph, result.model, sound(8, seed=1)) > 28


def test_the_user_has_the_last_word():
    layers = Layers()
    graph = layers.finish({"y": layers.head(layers.logarithm(layers.bands()))})
    account = aotc.calibrate(graph, sound(16), precision="int8").quantization
    assert not account.precise and {layer.precision for layer in account.layers} == {"int8"} and account.warnings


def test_a_logarithm_of_probabilities_leaves_the_layers_before_it_in_8_bits():
    layers = Layers()
    hidden = layers.named("relu", Relu(), layers.head(layers.input("x", TensorType((1, 4), DType.FLOAT32))))
    graph = layers.finish({"y": layers.logarithm(layers.named("softmax", Softmax(), layers.head(hidden)))})
    account = aotc.calibrate(graph, np.random.default_rng(0).normal(size=(64, 1, 4)) / 2, min_snr=1).quantization
    assert "log" in account.precise and {layer.precision for layer in account.layers if layer.macs} == {"int8"}


def test_the_float_sums_that_it_goes_by_keep_small_values():
    layers, data = Layers(), sound(4)
    graph = layers.finish({"y": layers.logarithm(layers.bands())})
    (values,) = Sweep(read_cases(data, graph.inputs), np.arange(4)).batches(graph)
    np.testing.assert_allclose(values[graph.outputs["y"]], [evaluate(graph, [x])[0] for x in data], atol=0.05)
