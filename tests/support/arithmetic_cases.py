"""Random nodes of each arithmetic operator, for the tests of their rules and of their kernels."""

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ops import activations, binary, conversion, plain, reduction, resample, softmax, table, tail
from aotc.ops.fixed_point import Rounding
from aotc.ops.matmul import MatMul
from aotc.ops.piecewise import Piecewise
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.scan import CumSum
from aotc.ops.standardization import Standardize
from tests.support.quantization import broadcast_source, quantization

NARROW = ["int8", "int8", "int16"]
REAL = [*NARROW, "float32"]
ROUNDINGS = [Rounding.DOUBLE, Rounding.EVEN]
F = plain.Function
EXACT_FUNCTIONS = [function for function in F if function not in plain.TRANSCENDENTAL]


class Case:
    """Draws the parts of a node."""

    def __init__(self, rng):
        self.rng, self.builder = rng, GraphBuilder()

    def pick(self, choices):
        return list(choices)[self.rng.integers(len(choices))]

    def flip(self):
        return self.pick([False, True])

    def sizes(self, count, least, greatest):
        return tuple(self.rng.integers(least, greatest + 1, count).tolist())

    def shape(self):
        if self.rng.random() < 0.15:  # large enough for code of its own
            return self.pick([(1, 2, 33, 16), (1, 35, 30), (3, 345)])
        rank = self.pick([1, 2, 3, 4, 4, 5])
        return tuple(self.pick([1, 2, 3, 4, 9] if axis else [1, 1, 3]) for axis in range(rank))

    def type(self, shape, dtype, reach=8):
        dtype, *quant = quantization(self.rng, dtype, reach)
        return TensorType(tuple(shape), DType(dtype), Quant.per_tensor(*quant) if quant else None)

    def result(self, dtype, reach=8):
        """Sometimes a scale whose ratios are exact, so that ties happen."""
        _, scale, zero_point = quantization(self.rng, dtype, reach)
        first = self.builder.inputs[0].type
        is_round = first.is_per_tensor and self.rng.random() < 0.3
        return {"scale": first.scale * self.pick([0.5, 1, 2, 4]) if is_round else scale, "zero_point": zero_point}

    def input(self, type):
        return self.builder.input(f"x{len(self.builder.inputs)}", type)

    def operand(self, type):
        """An input or a constant."""
        return self.input(type) if self.flip() else Tensor("c", type, values(self.rng, type))

    def broadcasting(self, *types):
        shapes = [broadcast_source(self.rng, type.shape) for type in types]
        first, *others = (type.with_shape(shape) for type, shape in zip(types, shapes, strict=True))
        return [self.input(first), *map(self.operand, others)]


def values(rng, type):
    if type.dtype is DType.FLOAT32:
        whole = rng.integers(-8, 9, type.shape) / 2
        return np.where(rng.random(type.shape) < 0.2, whole, rng.normal(0, 2, type.shape)).astype(np.float32)
    least, greatest = type.dtype.limits
    data = rng.integers(max(least, -(2**40)), min(greatest, 2**40), type.shape, endpoint=True)
    return np.asarray(data >> rng.integers(0, 30, type.shape) if type.dtype.size > 2 else data).astype(type.dtype.numpy)


def bias_add(c):
    dtype, narrower = c.pick([("int32", "int32"), ("int64", "int32"), ("int64", "int64"), ("float32", "float32")])
    x = c.input(c.type(c.shape(), dtype))
    axis = c.pick(range(-x.type.rank, x.type.rank))
    return tail.BiasAdd(axis=axis), x, c.operand(c.type(x.shape[axis:][:1], narrower))


def requantize(c):
    source, dtype = c.pick(["int8", "uint8", "int16", "int32", "int64"]), c.pick(["int8", "uint8", "int16", "int32"])
    type = c.type(c.shape(), source)
    if type.quant is None:
        axis = c.pick(range(type.rank))
        quant = Quant.per_axis(2.0 ** c.rng.uniform(-24, -2, type.shape[axis]), 0, axis)
        type = TensorType(type.shape, type.dtype, quant)
    x, rounding = c.input(type), Rounding.REDUCED if source == "int64" else c.pick(ROUNDINGS)
    return tail.Requantize(dtype=DType(dtype), rounding=rounding, **c.result("int16" if dtype == "int32" else dtype)), x


def clamp(c):
    x = c.input(c.type(c.shape(), c.pick([*NARROW, "int32", "float32"])))
    return tail.Relu() if c.flip() else tail.Clamp(low=-50, high=99), x


def convert(c):
    dtype, shape = c.pick([*NARROW, "uint8"]), c.shape()
    if c.flip():
        return conversion.Dequantize(), c.input(c.type(shape, dtype))
    x = c.input(c.type(shape, "float32"))
    options = {"dtype": DType(dtype), "rounding": c.pick(ROUNDINGS), "by_reciprocal": c.flip()}
    return conversion.Quantize(**options, **(c.result(dtype, 2) | ({"scale": 1.0} if c.flip() else {}))), x


def cast(c):
    dtypes = [dtype for dtype in DType if dtype is not DType.INT4]
    return conversion.Cast(dtype=c.pick(dtypes)), c.input(c.type(c.shape(), c.pick(dtypes)))


def unary(c):
    x = c.input(c.type(c.shape(), c.pick(["float32"] * 3 + ["int32", "int64"])))
    if (function := c.pick(EXACT_FUNCTIONS)) in (F.SQRT, F.RSQRT):  # the bits of a NaN differ between cores
        x = c.builder.add(plain.Unary(function=F.ABS), x)
    return plain.Unary(function=function, alpha=0.3, beta=0.4), x


def arithmetic(c):
    type, operation = c.type(c.shape(), c.pick(["float32", "int32", "int64"])), c.pick(plain.Operation)
    a, b = c.broadcasting(type, type)
    return plain.Arithmetic(operation=plain.Operation.ADD if operation is plain.Operation.POW else operation), a, b


def choice(c):
    dtype, shape = c.pick([*NARROW, "bool", "int32", "int64", "float32"]), c.shape()
    type = c.type(shape, dtype)
    return c.pick(
        [
            lambda: (plain.Maximum(), *c.broadcasting(type, type)),
            lambda: (plain.Minimum(), *c.broadcasting(type, type)),
            lambda: (plain.Select(), *c.broadcasting(c.type(shape, "bool"), type, type)),
            lambda: (plain.Compare(relation=c.pick(plain.Relation)), *c.broadcasting(type, c.type(shape, dtype))),
        ]
    )()


def quantized_binary(c):
    op = c.pick([binary.Add, binary.Sub, binary.Mul, binary.Div, binary.Prelu, binary.SquaredDifference])
    dtype, shape = c.pick(NARROW), c.shape()
    operands = c.broadcasting(c.type(shape, dtype), c.type(shape, dtype, 2))
    return op(rounding=c.pick(ROUNDINGS), **c.result(dtype)), *operands


def affine(c):
    x = c.input(c.type(c.shape(), c.pick(NARROW)))
    real = (c.rng.normal(size=broadcast_source(c.rng, x.shape)) for _ in range(2))
    op, gains, offsets = binary.Affine.between(x.type, c.type((), c.pick(NARROW)), *real)
    return op, x, Tensor.constant("gains", gains), Tensor.constant("offsets", offsets)


def activation(c):
    dtype = c.pick(NARROW)
    x = c.input(c.type(c.shape(), dtype))
    rescaling = [activations.Abs, activations.HardSwish, activations.Rsqrt]
    leaky = activations.LeakyRelu(alpha=c.pick([0, 0.1, -2]), **c.result(dtype))
    return c.pick([activations.Logistic(), activations.Tanh(), leaky, c.pick(rescaling)(**c.result(dtype))]), x


def lookup(c):
    if (chance := c.rng.random()) < 0.15:
        result = c.type((1,), c.pick(["int8", "uint8", "int16"]))
        curve = np.sin(np.linspace(0, c.rng.uniform(1, 6), 2**16)) * result.scale * c.pick([100, 1000])
        return Piecewise.through(curve, result), c.input(c.type(c.shape(), "int16"))
    if chance < 0.3:
        return table.InterpolatedTable(samples=c.sizes(513, -32768, 32767)), c.input(c.type(c.shape(), "int16"))
    type = c.type((256,), c.pick([*NARROW, "uint8", "bool", "int32", "int64", "float32"]))
    op = table.Table.of(Tensor("entries", type, values(c.rng, type)).value)
    return op, c.input(c.type(c.shape(), c.pick(["int8", "uint8"])))


def chain(c):
    """Several layers that fuse into one loop."""
    x = c.input(c.type(c.shape(), c.pick(NARROW)))
    dtype = x.type.dtype.value

    def other(like):
        return c.operand(c.type(broadcast_source(c.rng, x.shape), like, 2))

    if c.flip():
        x = c.builder.add(
            plain.Arithmetic(operation=plain.Operation.MUL), c.builder.add(conversion.Dequantize(), x), other("float32")
        )
        return conversion.Quantize(dtype=DType(dtype), **c.result(dtype)), c.builder.add(tail.Relu(), x)
    x = c.builder.add(tail.Relu(), c.builder.add(binary.Mul(**c.result(dtype)), x, other(dtype)))
    return binary.Sub(**c.result(dtype)), c.builder.add(activations.Tanh(), x), other(dtype)


def flip(c):
    x = c.input(c.type(c.shape(), "uint8"))
    return tail.Requantize(scale=x.type.scale, zero_point=x.type.zero_point - 128), x


def reduce(c):
    dtype = c.pick([*NARROW, "int32", "float32"])
    x = c.input(c.type(c.shape(), dtype))
    axes = tuple(sorted(set(c.sizes(c.pick([1, 2, 3]), 0, x.type.rank - 1))))
    if c.flip():
        result = c.pick(NARROW)
        rescaled = {"rounding": c.pick(ROUNDINGS), "dtype": DType(result), **c.result(result)} if x.type.quant else {}
        return c.pick([reduction.Sum, reduction.Mean])(axes=axes, keep_dims=c.flip(), **rescaled), x
    if c.flip():
        return c.pick([reduction.ReduceMax, reduction.ReduceMin])(axes=axes, keep_dims=c.flip()), x
    op = c.pick([reduction.ArgMax, reduction.ArgMin])
    return op(axes=axes[-1:], keep_dims=c.flip(), dtype=c.pick([DType.INT32, DType.INT64])), x


def global_mean(c):
    x = c.input(c.type((1, *c.sizes(c.pick([1, 2, 2]), 1, 20), c.pick([3, 4, 8, 20])), "int8"))
    axes = tuple(range(1, x.type.rank - 1))
    return reduction.Mean(axes=axes, keep_dims=c.flip(), rounding=c.pick(ROUNDINGS), **c.result("int8", 2)), x


def pool(c):
    rank, dtype = c.pick([1, 2, 2]), c.pick(REAL)
    x = c.input(c.type((c.pick([1, 1, 2]), *c.sizes(rank, 1, 9), c.pick([1, 3, 4, 8])), dtype))
    size = x.shape[1:-1] if c.rng.random() < 0.2 else c.sizes(rank, 1, 4)
    padding = tuple(c.sizes(2, 0, (length - 1) * c.flip()) for length in size)
    window = {"size": size, "strides": c.sizes(rank, 1, 3), "padding": padding}
    counted = tuple((before, after // 2) for before, after in padding) if c.flip() else ()
    if dtype == "float32":
        dilated = MaxPool(**window, dilations=c.sizes(rank, 1, 2))
        return c.pick([dilated, AveragePool(**window, rounding=Rounding.EVEN, counted_padding=counted)]), x
    even = AveragePool(**window, rounding=Rounding.EVEN, counted_padding=counted, **c.result(dtype))
    return c.pick([MaxPool(**window), AveragePool(**window, ties_up=c.flip()), even]), x


def normalize(c):
    dtype, shape = c.pick(REAL), (*c.sizes(c.pick([1, 2, 3]), 1, 4), c.pick([1, 2, 10, 70]))
    x, axis = c.input(c.type(shape, dtype, c.pick([0.5, 8, 60]))), c.pick([-1, -1, 0, 1, -2])
    if dtype == "int16":
        return softmax.Softmax(axis=axis, dtype=DType.INT16), x
    even = softmax.Softmax(axis=axis, rounding=Rounding.EVEN, scale=1 / 255, zero_point=-128)
    others = softmax.LogSoftmax(axis=axis), softmax.L2Normalize(axis=axis)
    return c.pick(
        [softmax.Softmax(axis=axis, dtype=DType(c.pick(NARROW)), rounding=c.pick(ROUNDINGS)), even, *others]
    ), x


def standardize(c):
    x = c.input(c.type(c.shape(), c.pick(["int8", "uint8", "float32"])))
    axes = tuple(sorted(set(c.sizes(c.pick([1, 2, 3]), 0, x.type.rank - 1))))
    return Standardize(axes=axes, epsilon=c.pick([0.0, 1e-5, 0.5]), centered=c.flip()), x


def running_total(c):
    x = c.input(c.type(c.shape(), c.pick(["int32", "float32"])))
    return CumSum(axis=c.pick([-1, 0, 1, -2]), exclusive=c.flip(), reverse=c.flip()), x


def resize(c):
    rank, interpolation, snap = (
        c.pick([1, 2, 2]),
        c.pick(resample.Interpolation),
        c.pick([*resample.Snap, *["even"] * 4]),
    )
    dtype = c.pick([*NARROW, "float32"])
    x = c.input(c.type((c.pick([1, 1, 2]), *c.sizes(rank, 1, 7), c.pick([1, 3, 4])), dtype))
    size = tuple(2 * length for length in x.shape[1:-1]) if c.flip() else c.sizes(rank, 1, 12)
    result = c.result(dtype) if snap == "even" and x.type.quant and c.flip() else {}
    modes = {"interpolation": interpolation, "snap": resample.Snap(snap), "coordinates": c.pick(resample.Coordinates)}
    return resample.Resize(size=size, tflite=c.flip(), **modes, **result), x


def grid_sample(c):
    dtype, batch = c.pick(REAL), c.pick([1, 2])
    x = c.input(c.type((batch, *c.sizes(3, 1, 7)), dtype))
    modes = {"interpolation": c.pick(resample.Interpolation), "outside": c.pick(resample.Outside)}
    op = resample.GridSample(align_corners=c.flip(), **modes, **(c.result(dtype) if x.type.quant else {}))
    return op, x, c.operand(c.type((batch, *c.sizes(2, 1, 5), 2), "float32"))


def matmul(c):
    dtype, batch, (m, k, n), turn_a, turn_b = (
        c.pick([*NARROW, "float32"]),
        c.sizes(c.pick([1, 2, 3]), 1, 3),
        c.sizes(3, 1, 9),
        c.flip(),
        c.flip(),
    )
    shapes = ((k, m) if turn_a else (m, k)), ((n, k) if turn_b else (k, n))
    a, b = (c.type((broadcast_source(c.rng, batch) if c.flip() else ()) + each, dtype, 2) for each in shapes)
    a, b, rounding = c.input(a), c.operand(b), Rounding.REDUCED if dtype == "int16" else c.pick(ROUNDINGS)
    result = c.result(dtype) if a.type.quant else {}
    return MatMul(transpose_a=turn_a, transpose_b=turn_b, rounding=rounding, **result), a, b


ELEMENTWISE = [
    bias_add,
    requantize,
    clamp,
    convert,
    cast,
    unary,
    arithmetic,
    choice,
    quantized_binary,
    affine,
    activation,
    lookup,
]
ALL = [*ELEMENTWISE, reduce, global_mean, pool, normalize, standardize, running_total, resize, grid_sample, matmul]


def draw(family, rng, may_clamp=False):
    """A graph that ends in a node of the family. Draws that break a restriction are made again."""
    for _ in range(100):
        case = Case(rng)
        try:
            y = case.builder.add(*family(case))
            if may_clamp and y.type.is_per_tensor and y.type.dtype.size <= 2 and rng.random() < 0.3:
                y = case.builder.add(tail.Relu() if case.flip() else tail.Clamp(low=1, high=100), y)
            return case.builder.finish({"y": y})
        except InputError:
            continue
    raise AssertionError(f"{family.__name__} gives no valid node")
