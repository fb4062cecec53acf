"""Generated NCHW graphs that mix layout-bound operators with all that a transpose has to get through."""

import contextlib

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ops.binary import Add
from aotc.ops.linear import Conv1D, Conv2D, Dense
from aotc.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from aotc.ops.pool import AveragePool, MaxPool
from aotc.ops.softmax import Softmax
from aotc.ops.tail import BiasAdd, Relu, Requantize
from aotc.ops.window import Layout

_QUANT = Quant.per_tensor(0.05, 3)


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [
        rng.normal(size=t.shape).astype(np.float32)
        if t.type.dtype is DType.FLOAT32
        else rng.integers(*t.type.dtype.limits, t.shape, t.type.dtype.numpy, endpoint=True)
        for t in graph.inputs
    ]


def random_nchw_graph(seed):
    return _Generator(np.random.default_rng(seed)).graph()


class _Generator:
    def __init__(self, rng):
        self.rng, self.builder, self.tensors = rng, GraphBuilder(), []

    def graph(self):
        shape = (*self.integers(1, 2, 1), *self.integers(1, 6, self.pick([2, 3, 3])))
        self.tensors.append(self.builder.input("x", TensorType(shape, DType.INT8, _QUANT)))
        steps = [self.conv] * 3 + [self.pool, self.dense, self.add, self.concat, self.pad, self.slice]
        steps += [self.softmax, self.reshape, self.reshape, self.transpose]
        while len(self.tensors) < 9:
            with contextlib.suppress(InputError):  # the step does not fit this shape
                self.tensors.append(self.pick(steps)(self.pick(self.tensors[-2:])))
        return self.builder.finish({"a": self.tensors[-1], "b": self.pick(self.tensors[1:])}).without_dead_nodes()

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def integers(self, low, high, count):
        return tuple(self.rng.integers(low, high, count, endpoint=True).tolist())

    def axis(self, x):
        return self.pick(range(-x.type.rank, x.type.rank))

    def constant(self, shape, quant):
        return Tensor.constant("c", self.rng.integers(-127, 128, shape, np.int8), quant)

    def linear(self, op, x, taps, axis):
        filters = self.pick([1, 2, 4, 6])
        quant = Quant.per_axis(self.rng.uniform(0.001, 0.004, filters), 0, 0)
        sums = self.builder.add(op, x, self.constant((filters, *taps), quant))
        bias = Tensor.constant("b", self.rng.integers(-2000, 2000, filters, np.int32))
        y = self.requantize(self.builder.add(BiasAdd(axis=axis), sums, bias))
        return self.builder.add(Relu(), y) if self.pick([0, 1]) else y

    def requantize(self, x):
        return self.builder.add(Requantize(scale=_QUANT.scale, zero_point=_QUANT.zero_point), x)

    def conv(self, x):
        rank = 1 if x.type.rank == 3 else 2
        padding = tuple(self.integers(0, 1, 2) for _ in range(rank))
        op = (Conv1D, Conv2D)[rank - 1](layout=Layout.NCHW, padding=padding, strides=self.integers(1, 2, rank))
        return self.linear(op, x, (x.shape[1], *self.integers(1, 3, rank)), self.pick([1, -1 - rank]))

    def dense(self, x):
        return self.linear(Dense(), x, x.shape[-1:], -1)

    def pool(self, x):
        size = self.integers(1, 2, x.type.rank - 2)
        return self.builder.add(self.pick([MaxPool, AveragePool])(size=size, layout=Layout.NCHW), x)

    def add(self, x):
        shape = [self.pick([1, length]) for length in x.shape[self.axis(x) :]]
        operands = [x, self.pick([self.constant(shape, _QUANT), *self.tensors[-2:]])]
        return self.builder.add(Add(scale=_QUANT.scale, zero_point=_QUANT.zero_point), *operands[:: self.pick([1, -1])])

    def concat(self, x):
        return self.builder.add(Concat(axis=self.axis(x)), x, self.pick(self.tensors[-3:]))

    def pad(self, x):
        return self.builder.add(Pad(padding=((0, 0), *(self.integers(0, 1, 2) for _ in x.shape[1:]))), x)

    def slice(self, x):
        starts = tuple(self.pick([0, length // 2]) for length in x.shape)
        return self.builder.add(Slice(starts=starts, shape=tuple(np.subtract(x.shape, starts).tolist())), x)

    def softmax(self, x):
        return self.requantize(self.builder.add(Softmax(axis=self.axis(x)), x))

    def reshape(self, x):
        batch, size = x.shape[0], x.type.elements // x.shape[0]
        shapes = [(size,), (x.shape[1], size // x.shape[1]), (2, size // 2), (2, 1, size // 2), x.shape[:0:-1]]
        return self.builder.add(Reshape(shape=(batch, *self.pick(shapes))), x)

    def transpose(self, x):
        return self.builder.add(Transpose(permutation=tuple(self.rng.permutation(x.type.rank).tolist())), x)
