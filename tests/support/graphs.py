"""Seeded generators of single layers and of whole networks, with awkward shapes and extreme values."""

import numpy as np

from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ops.binary import Add
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv2D, Dense
from aotc.ops.movement import Concat, Pad, Reshape
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.softmax import Softmax
from aotc.ops.tail import BiasAdd, Clamp, Relu, Requantize
from aotc.ops.window import same_padding

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 8, 12, 13, 16, 16, 20, 24, 31, 32, 40, 64, 67)
KERNELS = ((1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (2, 2), (3, 1), (5, 1), (10, 1), (1, 3), (4, 3))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def random_values(rng, type):
    """Uniform, with a share of values at the ends of the range."""
    if type.dtype is DType.FLOAT32:
        return rng.normal(size=type.shape).astype(np.float32)
    low, high = np.array(type.dtype.limits, np.uint64 if type.dtype is DType.UINT64 else np.int64)
    values = rng.integers(low, high, type.shape, low.dtype, endpoint=True)
    extremes = np.where(rng.random(type.shape) < 0.5, low, high)
    return np.where(rng.random(type.shape) < pick(rng, 0, 0.1, 0.6), extremes, values).astype(type.dtype.numpy)


def random_inputs(rng, graph):
    return [random_values(rng, tensor.type) for tensor in graph.inputs]


class Network:
    """Adds layers with random constants. Any keyword that is not given is drawn at random."""

    def __init__(self, rng):
        self.rng, self.builder = rng, GraphBuilder()

    def pick(self, *choices):
        return pick(self.rng, *choices)

    def zero_point(self, dtype=DType.INT8):
        if dtype is DType.INT16:
            return 0
        return dtype.limits[0] + self.pick(0, 0, 255, 128, int(self.rng.integers(256)))

    def input(self, shape, dtype=DType.INT8):
        is_float = dtype is DType.FLOAT32
        quant = None if is_float else Quant.per_tensor(self.rng.uniform(0.01, 0.1), self.zero_point(dtype))
        return self.builder.input(f"in{len(self.builder.inputs)}", TensorType(tuple(shape), dtype, quant))

    def weights(self, shape, weight_dtype=DType.INT8, per_channel=None, weight_zero_point=0, dead_share=0.0):
        rng, (low, high) = self.rng, weight_dtype.limits
        values = random_values(rng, TensorType(shape, weight_dtype))
        style = self.pick("symmetric", "symmetric", "bell", "full")
        if style != "full":  # converters never give -128, and trained weights are mostly small
            values = np.clip(rng.normal(0, high / 3, shape).round() if style == "bell" else values, low + 1, high)
        values = values * (rng.random((shape[0],) + (1,) * (len(shape) - 1)) >= dead_share)
        values = values * (rng.random(shape[-1]) >= dead_share)
        is_per_channel = self.pick(True, True, False) if per_channel is None else per_channel
        quant = Quant.per_axis(rng.uniform(0.002, 0.01, shape[0] if is_per_channel else 1), weight_zero_point, 0)
        return Tensor.constant("weights", values.astype(np.int8), quant, weight_dtype)

    def tail(self, sums, x, weights, activation=None, rounding=None, gain=None, has_bias=None, result=None):
        """`gain` scales the multipliers away from those that spread the outputs over their range."""
        dtype, filters = result or x.type.dtype, sums.shape[-1]
        spread = 74 * 256 ** (x.type.dtype.size - 1) * np.sqrt((weights.value.centered**2).sum() / filters + 1)
        if self.pick(True, True, True, False) if has_bias is None else has_bias:
            centring = x.type.zero_point * weights.value.centered.reshape(filters, -1).sum(1)
            sums = self.add_bias(sums, self.rng.normal(0, spread / 2, filters) + centring)
        gain = gain or self.pick(*[1] * 12, 4, 0.3, 300, spread / 30, 1e-4, 1e-8)
        scale = sums.type.scales.mean() * spread / (50 * 256 ** (dtype.size - 1)) / gain
        if sums.type.dtype is DType.INT64:
            rounding, scale = Rounding.REDUCED, max(scale, sums.type.scales.max() / 100)
        elif self.rng.random() < 0.1:  # a power of two, which makes ties
            scale = sums.type.scales.flat[0] * 2.0 ** np.round(np.log2(scale / sums.type.scales.flat[0]))
        rounding = rounding or self.pick(Rounding.DOUBLE, Rounding.DOUBLE, Rounding.EVEN)
        activation = activation or self.pick("none", "relu", "relu", "clamp")
        zero_point = (
            -128 if activation == "relu" and dtype is DType.INT8 and self.pick(1, 1, 0) else self.zero_point(dtype)
        )
        requantize = Requantize(scale=float(scale), zero_point=zero_point, dtype=dtype, rounding=rounding)
        return self.activate(self.builder.add(requantize, sums), activation)

    def add_bias(self, sums, bias):
        return self.builder.add(BiasAdd(), sums, Tensor.constant("bias", bias.astype(sums.type.dtype.numpy)))

    def activate(self, x, activation=None):
        activation = activation or self.pick("none", "relu", "clamp")
        if activation == "clamp" and x.type.dtype is DType.FLOAT32:
            low, high = self.pick((0, 6), (0, 0.75), (-1, 1), (-np.inf, 0.3), (-0.2, np.inf))
            return self.builder.add(Clamp(low=low, high=high), x)
        if activation == "clamp":
            low, high = x.type.dtype.limits
            floor = self.pick(x.type.zero_point, int(self.rng.integers(low, (low + high + 1) // 2)))
            return self.builder.add(Clamp(low=floor, high=int(self.rng.integers((floor + high) // 2, high + 1))), x)
        return self.builder.add(Relu(), x) if activation == "relu" else x

    def float_linear(self, op, x, weight_shape, activation=None, has_bias=None, **_):
        """The sums are about as large as the inputs."""
        weights = self.rng.normal(0, np.prod(weight_shape[1:]) ** -0.5, weight_shape).astype(np.float32)
        self.builder.origins = (f"{op.name}_{len(self.builder.nodes)}",)
        sums = self.builder.add(op, x, Tensor.constant("weights", weights))
        if self.pick(True, True, True, False) if has_bias is None else has_bias:
            bias = self.rng.normal(0, 0.5, weight_shape[0]).astype(np.float32)
            sums = self.builder.add(BiasAdd(), sums, Tensor.constant("bias", bias))
        return self.activate(sums, activation)

    def linear(self, op, x, weight_shape, **choices):
        if x.type.dtype is DType.FLOAT32:
            return self.float_linear(op, x, weight_shape, **choices)
        of_weights = {"weight_dtype", "per_channel", "weight_zero_point", "dead_share"} & set(choices)
        weights = self.weights(weight_shape, **{key: choices.pop(key) for key in sorted(of_weights)})
        self.builder.origins = (f"{op.name}_{len(self.builder.nodes)}",)
        return self.tail(self.builder.add(op, x, weights), x, weights, **choices)

    def conv(self, x, filters=None, kernel=None, strides=None, dilations=None, padding=None, groups=1, **choices):
        """`padding` is "same", "valid", "any" or the numbers."""
        spatial, kernel = x.shape[1:3], kernel or self.pick(*KERNELS)
        strides = strides or self.pick((1, 1), (1, 1), (1, 1), (2, 2), (2, 2), (2, 1), (1, 3))
        dilations = dilations or self.pick(*[(1, 1)] * 7, (2, 2), (3, 1))
        padding = padding or self.pick("same", "same", "same", "valid", "any")
        fits = all((k - 1) * d < length for k, d, length in zip(kernel, dilations, spatial, strict=True))
        if padding in ("valid", "any") and fits:
            padding = tuple(map(tuple, self.rng.integers(0, 4 if padding == "any" else 1, (2, 2)).tolist()))
        elif isinstance(padding, str):
            padding = same_padding(spatial, kernel, strides, dilations)
        op = Conv2D(strides=strides, dilations=dilations, padding=padding, accumulator=accumulator_for(x))
        return self.linear(op, x, (filters or groups * self.pick(*CHANNELS), *kernel, x.shape[3] // groups), **choices)

    def depthwise(self, x, multiplier=None, **choices):
        channels = x.shape[3]
        return self.conv(x, channels * (multiplier or self.pick(1, 1, 1, 1, 2, 3)), groups=channels, **choices)

    def dense(self, x, filters=None, **choices):
        return self.linear(
            Dense(accumulator=accumulator_for(x)), x, (filters or self.pick(*CHANNELS), x.shape[-1]), **choices
        )

    def add(self, a, b, activation=None):
        if a.type.dtype is DType.FLOAT32:
            return self.activate(self.builder.add(Arithmetic(operation=Operation.ADD), a, b), activation)
        scale = max(a.type.scale, b.type.scale) * self.pick(1, 2, *self.rng.uniform(0.5, 2.5, 6))
        rounding = self.pick(Rounding.DOUBLE, Rounding.DOUBLE, Rounding.EVEN)
        op = Add(scale=float(scale), zero_point=self.zero_point(a.type.dtype), rounding=rounding)
        return self.activate(self.builder.add(op, a, b, origins=[f"add_{len(self.builder.nodes)}"]), activation)

    def pool(self, x, is_global=None):
        kind, spatial = self.pick(AveragePool, MaxPool), x.shape[1:3]
        if self.pick(True, False, False) if is_global is None else is_global:
            op = kind(size=spatial)
        else:
            size, strides = self.pick((2, 2), (2, 2), (3, 3), (3, 1), (1, 4)), self.pick((1, 1), (2, 2), (2, 2), (3, 2))
            op = kind(size=size, strides=strides, padding=same_padding(spatial, size, strides, (1, 1)))
        pooled = self.builder.add(op, x, origins=[f"pool_{len(self.builder.nodes)}"])
        return self.activate(pooled, self.pick("none", "none", "clamp"))

    def image(self, channels=None, dtype=DType.INT8):
        height, width = self.pick(1, 2, 3, 4, 5, 7, 8, 11), self.pick(1, 1, 2, 3, 4, 5, 6, 8, 9, 13)
        return self.input((1, height, width, channels or self.pick(*CHANNELS)), dtype)

    def finish(self, *outputs):
        return self.builder.finish({f"out{index}": tensor for index, tensor in enumerate(outputs)})


def accumulator_for(x):
    return DType.INT64 if x.type.dtype is DType.INT16 else DType.INT32


def _with_residual(net, y, residual):
    has_residual = net.pick(True, False, False, False) if residual is None else residual
    if not has_residual or y.type.dtype is DType.FLOAT32:  # which fuses none
        return net.finish(y)
    quant = Quant.per_tensor(y.type.scale * net.rng.uniform(0.4, 2), net.zero_point(y.type.dtype))
    return net.finish(net.add(y, net.builder.input("residual", TensorType(y.shape, y.type.dtype, quant))))


def conv_layer(rng, channels=None, dtype=DType.INT8, residual=None, **choices):
    net = Network(rng)
    groups = choices.pop("groups", None) or (1 if channels else net.pick(*[1] * 9, 2, 3))
    x = net.image(channels or groups * net.pick(*CHANNELS), dtype)
    return _with_residual(net, net.conv(x, groups=groups, **choices), residual)


def depthwise_layer(rng, channels=None, dtype=DType.INT8, residual=False, **choices):
    net = Network(rng)
    return _with_residual(
        net, net.depthwise(net.image(channels or net.pick(*CHANNELS[1:]), dtype), **choices), residual
    )


def dense_layer(rng, channels=None, dtype=DType.INT8, residual=False, **choices):
    net = Network(rng)
    leading = net.pick((1,), (1,), (1,), (3,), (1, 4), ())
    x = net.input((*leading, channels or net.pick(*CHANNELS, 128, 150)), dtype)
    return _with_residual(net, net.dense(x, **choices), residual)


def layers_with_fractional_biases():
    def layer(seed, kernel, groups):
        net = Network(np.random.default_rng(seed))
        x, weights = net.input((1, 4, 5, 8)), net.weights((8, *kernel, 8 // groups), DType.INT4)
        bias = Tensor.constant("bias", net.rng.integers(-9999, 9999, 8).astype(np.int32))
        sums = net.builder.add(BiasAdd(fraction_bits=8), net.builder.add(Conv2D(), x, weights), bias)
        return net.finish(net.builder.add(Requantize(scale=x.type.scale / 16, rounding=Rounding.EVEN), sums))

    return [layer(seed, *shape) for seed in range(3) for shape in (((1, 1), 1), ((3, 3), 8))]


def add_layer(rng, dtype=DType.INT8):
    net = Network(rng)
    a = net.image(dtype=dtype)
    return net.finish(net.add(a, net.input(a.shape, dtype)))


def pool_layer(rng, dtype=DType.INT8):
    net = Network(rng)
    return net.finish(net.pool(net.image(dtype=dtype)))


def softmax_layer(rng, dtype=DType.INT8):
    net = Network(rng)
    x = net.pick(lambda: net.image(dtype=dtype), lambda: net.input((1, net.pick(2, 10, 700)), dtype))()
    return net.finish(
        net.builder.add(Softmax(beta=net.pick(1.0, 1.0, 0.1, 8.0), dtype=net.pick(DType.INT8, DType.INT16)), x)
    )


LAYERS = (conv_layer, conv_layer, depthwise_layer, dense_layer, add_layer, pool_layer, softmax_layer)


def layers(seed, count, makers=LAYERS, **choices):
    """`count` graphs of one layer each, from the makers in turn. Each maker takes `dtype=DType.FLOAT32`."""
    rng = np.random.default_rng(seed)
    return [makers[index % len(makers)](rng, **choices) for index in range(count)]


def branching_network(rng, blocks=5, dead_share=0.0, dtype=DType.INT8):
    """Residual branches, joins, pads, pools and a classifier, with some tensors on the way as further outputs."""
    net, choices = Network(rng), {"gain": 1, "dead_share": dead_share}
    x = net.input((net.pick(1, 1, 1, 1, 2), net.pick(6, 9, 16, 23), net.pick(1, 5, 8), net.pick(1, 3, 8)), dtype)
    outputs = []
    for _ in range(blocks):
        filters = net.pick(3, 4, 8, 10, 16)
        same_shape = {"strides": (1, 1), "padding": "same", **choices}
        match net.pick("conv", "conv", "separable", "residual", "residual", "join", "pad", "pool"):
            case "conv":
                x = net.conv(x, filters, **choices)
            case "separable":
                x = net.conv(net.depthwise(x, **choices), filters, (1, 1), **choices)
            case "residual":
                branch = net.conv(net.conv(x, filters, **same_shape), x.shape[3], **same_shape)
                x = net.add(*net.pick((x, branch), (branch, x)))
            case "join":
                pooled = net.builder.add(MaxPool(size=(3, 3), strides=(1, 1), padding=((1, 1), (1, 1))), x)
                x = net.builder.add(Concat(axis=net.pick(1, 3, 3)), pooled, net.activate(x, "clamp"))
            case "pad":
                x = net.conv(net.builder.add(Pad(padding=((0, 0), (1, 2), (0, 1), (0, 0))), x), filters, **choices)
            case "pool":
                x = net.pool(x, is_global=False)
        outputs += [x] * (rng.random() < 0.12)
    if net.pick(True, False):
        x = net.pick(lambda each: net.pool(each, is_global=True), lambda each: each)(x)
        x = net.builder.add(Reshape(shape=(x.shape[0], x.type.elements // x.shape[0])), x)
        x = net.builder.add(Softmax(), net.dense(x, 5, **choices))
    return net.finish(*outputs, x)
