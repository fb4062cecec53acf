"""Small float ONNX models, each with a weakness that plain int8 suffers from, and typical inputs for them."""

from dataclasses import dataclass

import numpy as np
import onnxruntime

from tests.support.onnx_models import Net

MODELS = {}


@dataclass(frozen=True)
class FloatModel:
    path: object
    typical: np.ndarray
    held_out: np.ndarray

    def expected(self, cases):
        session = onnxruntime.InferenceSession(self.path)
        return np.array([session.run(None, {"in0": x})[0] for x in cases], np.float64)


class FloatNet(Net):
    def conv(self, x, channels, filters, size=3, groups=1, gains=1.0, input_gains=1.0, **attributes):
        """`gains` multiply its filters, and it expects channels that were multiplied by `input_gains`."""
        weights = self.floats(filters, channels // groups, size, size) / np.sqrt(channels // groups * size * size / 2)
        weights = weights * np.reshape(gains, (-1, 1, 1, 1))
        weights = weights / np.reshape(input_gains, (-1, 1, 1, 1) if groups > 1 else (-1, 1, 1))
        bias = self.floats(filters) * 0.1 * gains
        return self.node("Conv", x, weights, bias, group=groups, pads=[size // 2] * 4, **attributes)

    def dense(self, x, depth, filters, gains=1.0, input_gains=1.0):
        weights = self.floats(depth, filters) / np.sqrt(depth / 2) * gains / np.reshape(input_gains, (-1, 1))
        return self.node("Add", self.node("MatMul", x, weights), self.floats(filters) * 0.1 * gains)

    def relu(self, x):
        return self.node("Relu", x)

    def head(self, x, depth):
        return self.dense(self.node("Flatten", x), depth, 10)

    def unequal(self, count, decades=3):
        return 10 ** self.rng.uniform(-decades, 0, count)


def build(name, folder, cases=64):
    net = FloatNet()
    outputs, draw = MODELS[name](net)
    (path := folder / f"{name}.onnx").write_bytes(net.model(outputs).SerializeToString())
    (x,) = net.feeds.values()
    typical, held_out = (draw(net.floats(count, *x.shape)).astype(np.float32) for count in (cases, 64))
    return FloatModel(path, typical, held_out)


def _model(make):
    MODELS[make.__name__] = make
    return make


@_model
def plain(net):
    x = net.conv(net.input(1, 3, 8, 8), 3, 8)
    x = net.node("BatchNormalization", x, *net.floats(3, 8), net.floats(8) ** 2 + 1)
    x = net.node("MaxPool", net.relu(x), kernel_shape=[2, 2], strides=[2, 2])
    x = net.node("AveragePool", net.relu(net.conv(x, 8, 16)), kernel_shape=[2, 2], strides=[2, 2])
    return net.node("Softmax", net.head(x, 64)), np.asarray


@_model
def late_batch_norm(net):
    x = net.node("LeakyRelu", net.conv(net.input(1, 3, 6, 6), 3, 8))
    x = net.node("BatchNormalization", x, *net.floats(3, 8), net.floats(8) ** 2 + 1)
    x = net.node("Tanh", net.conv(x, 8, 8, 1, groups=2))
    x = net.node("BatchNormalization", x, *net.floats(3, 8), net.floats(8) ** 2 + 1)
    return net.head(net.node("GlobalAveragePool", x), 8), np.asarray


@_model
def unequal_depthwise(net):
    first, second = net.unequal(16), net.unequal(16)
    x = net.node("Clip", net.conv(net.input(1, 3, 6, 6), 3, 16, gains=first), 0.0, 6.0)
    x = net.relu(net.conv(x, 16, 16, groups=16, gains=second, input_gains=first))
    return net.head(net.relu(net.conv(x, 16, 8, 1, input_gains=second)), 288), np.asarray


@_model
def huge_channel_in_a_residual(net):
    gains = np.where(np.arange(8) == 3, 500.0, 1)
    x = net.relu(net.conv(net.input(1, 3, 6, 6), 3, 8, gains=gains))
    branch = net.conv(net.relu(net.conv(x, 8, 8, input_gains=gains)), 8, 8, gains=gains)
    x = net.relu(net.node("Add", x, branch))
    return net.dense(net.node("Flatten", x), 288, 10, input_gains=gains.repeat(36)), np.asarray


@_model
def squeeze_and_excite(net):
    gains = net.unequal(16)
    x = net.relu(net.conv(net.input(1, 3, 6, 6), 3, 16, gains=gains))
    squeezed = net.relu(net.conv(net.node("GlobalAveragePool", x), 16, 4, 1, input_gains=gains))
    x = net.node("Mul", x, net.node("Sigmoid", net.conv(squeezed, 4, 16, 1)))
    return net.head(net.conv(x, 16, 4, 1, input_gains=gains), 144), np.asarray


@_model
def huge_channel_behind_a_swish(net):
    """No rescaling passes through that activation."""
    gains = np.where(np.arange(8) == 3, 300.0, 1)
    x = net.relu(net.conv(net.relu(net.conv(net.input(1, 3, 6, 6), 3, 16)), 16, 16))
    x = net.conv(x, 16, 8, 1, gains=gains)
    x = net.node("Mul", x, net.node("Sigmoid", x))
    return net.head(net.relu(net.conv(x, 8, 4, 1, input_gains=gains)), 144), np.asarray


@_model
def heavy_tails(net):
    x = net.relu(net.dense(net.relu(net.dense(net.input(1, 64), 64, 32)), 32, 32))
    return net.dense(x, 32, 10), lambda noise: noise * np.exp(0.8 * net.floats(*noise.shape))


@_model
def raw_units(net):
    """Its normalisation is folded into the first layer."""
    units, means = np.array([0.01, 1, 30, 100, 5, 0.2]), np.array([0, 20, 101325, 0, -300, 1])
    weights = net.floats(6, 16) / units[:, None]
    x = net.node("Gemm", net.input(1, 6), weights, -means @ weights)
    return net.dense(net.node("Tanh", net.dense(net.relu(x), 16, 16, gains=0.3)), 16, 4), lambda x: x * units + means


@_model
def normalised_axes(net):
    units, means = np.array([0.1, 0.1, 0.1, 200, 200, 200])[:, None, None], np.array([1, 0, 0, 0, 0, 0])[:, None, None]
    x = net.node("Div", net.node("Sub", net.input(1, 6, 1, 12), 1.0 * means), units)
    return net.head(net.relu(net.conv(x, 6, 8)), 96), lambda x: x * units + means


@_model
def regressor(net):
    """Its outputs are in different units, and far from zero."""
    x = net.dense(net.relu(net.dense(net.input(1, 8), 8, 64)), 64, 2, gains=np.array([0.5, 20]))
    return net.node("Add", x, np.array([20.0, 1000])), np.asarray


def _attention(net, mask):
    x = net.node("Add", net.dense(net.input(1, 6, 8), 8, 16), net.floats(1, 6, 16) / 2)
    normed = net.node("LayerNormalization", x, 1 + net.floats(16) / 10, net.floats(16) / 10)
    query, key, value = (net.dense(normed, 16, 16, gains=0.7) for _ in range(3))
    scores = net.node("Div", net.node("MatMul", query, net.node("Transpose", key, perm=[0, 2, 1])), 4.0)
    x = net.node("Add", x, net.node("MatMul", net.node("Softmax", mask(scores)), value))
    hidden = net.dense(x, 16, 32)
    hidden = net.node("Mul", hidden, net.node("Add", net.node("Erf", net.node("Div", hidden, 2**0.5)), 1.0))
    return net.head(net.node("Add", x, net.dense(hidden, 32, 16, gains=0.3)), 96), np.asarray


@_model
def attention(net):
    return _attention(net, lambda scores: scores)


@_model
def attention_with_an_added_mask(net):
    return _attention(net, lambda scores: net.node("Add", scores, np.triu(np.full((6, 6), -1e9), 1)))


@_model
def attention_with_a_chosen_mask(net):
    return _attention(net, lambda scores: net.node("Where", np.tri(6, dtype=bool), scores, -np.inf))


@_model
def unet(net):
    skip = net.node("LeakyRelu", net.conv(net.input(1, 3, 8, 8), 3, 8))
    x = net.node("PRelu", net.conv(skip, 8, 8, strides=[2, 2]), net.floats(8, 1, 1) / 4)
    up = net.node("ConvTranspose", x, net.floats(8, 4, 2, 2) / 3, strides=[2, 2])
    resized = net.node("Resize", x, "", np.array([1.0, 1, 2, 2]), mode="linear")
    return net.conv(net.node("Concat", skip, up, resized, axis=1), 20, 2, 1), np.asarray
