"""Layers with weights, of any rank, whose constants are at times those that a shortcut has to refuse or survive."""

from dataclasses import replace

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, Quant, Tensor, TensorType
from aotc.ops.linear import Conv1D
from aotc.ops.movement import Reshape
from aotc.ops.rescaling import is_narrow
from aotc.ops.tail import BiasAdd
from aotc.ops.transposed import ConvTranspose
from tests.support.graphs import Network, accumulator_for

_MOST_WEIGHTS = 25_000


def need(condition):
    if not condition:
        raise InputError("The step does not suit this tensor.")


def is_real(x):
    return is_narrow(x.type) or x.type.dtype is DType.FLOAT32


class ExtremeNetwork(Network):
    """`wildness` is roughly the share of layers that get each extreme."""

    def __init__(self, rng, wildness):
        super().__init__(rng)
        self.wildness = wildness
        self.dead_share = self.pick(0, 0, 0, 0.2, 0.6)

    def is_wild(self):
        return self.rng.random() < self.wildness

    def linear(self, op, x, weight_shape, **choices):
        need(is_real(x) and np.prod(weight_shape) <= _MOST_WEIGHTS)
        if self.is_wild():
            choices |= self.pick({"weight_dtype": DType.INT4}, {"weight_zero_point": self.pick(-128, -3, 1, 127)}, {})
        if not self.is_wild():
            choices["gain"] = self.pick(1, 1, 0.5, 2)
        if self.rng.random() < self.wildness / 4:
            choices["result"] = self.pick(DType.INT8, DType.INT16)
        self._is_unsigned = x.type.dtype is DType.UINT8 and self.pick(True, True, False)
        return super().linear(op, x, weight_shape, dead_share=self.dead_share, **choices)

    def weights(self, shape, **choices):
        weights = super().weights(shape, **choices)
        dtype, quant, values = weights.type.dtype, weights.type.quant, weights.data.copy()
        if self.is_wild():  # the greatest sums that a filter can make, or so small that its multiplier exceeds 1
            low, high = dtype.limits
            for index in self.rng.integers(len(values), size=self.pick(1, 2, len(values))):
                values[index] = self.pick(low, high, low + 1, self.rng.integers(-1, 2, shape[1:]))
        if self.is_wild() and quant.axis is not None:
            quant = replace(quant, scales=tuple(each * self.pick(1, 1, 1, 1e-9, 1e-3, 30) for each in quant.scales))
        if self._is_unsigned and dtype is DType.INT8:
            points = [point + 128 for point in quant.zero_points]
            return Tensor.constant("weights", values.view(np.uint8) ^ 128, Quant.per_axis(quant.scales, points, 0))
        return Tensor.constant("weights", values, quant, dtype)

    def add_bias(self, sums, bias):
        if self.is_wild():
            top = 2**31 - 1 if sums.type.dtype is DType.INT32 else 2**40
            huge = self.rng.choice([top, -top - 1, top // 2, -top // 3, top >> 8, -top >> 7], len(bias))
            bias = np.where(self.rng.random(len(bias)) < 0.25, huge, bias)
        if self.rng.random() < self.wildness / 8:
            return self.builder.add(BiasAdd(), sums, self.declare(TensorType(bias.shape, DType.INT32)))
        return super().add_bias(sums, bias.astype(np.int64))

    def declare(self, type):
        return self.builder.input(f"in{len(self.builder.inputs)}", type)

    def channels(self):
        return self.pick(4, 8, 16, 4 * int(self.rng.integers(1, 17)), *self.rng.integers(1, [9, 24, 71]).tolist())

    def groups(self, x):
        need(x.type.rank > 2)
        return self.pick(*[1] * 12, *(count for count in (2, 3, 4) if x.shape[-1] % count == 0))

    def conv(self, x, filters=None, kernel=None, groups=1, **choices):
        """On an image, or on a sequence: as it is, or wrapped in reshapes as TFLite has it."""
        filters = filters or groups * max(1, self.channels() // groups)
        if x.type.rank == 4:
            kernel = (
                kernel or (x.shape[1] == 1 and (1, self.pick(1, 3, 4))) or self.pick(None, None, None, (7, 7), (3, 5))
            )
            return super().conv(x, filters, kernel, groups=groups, **choices)
        need(x.type.rank == 3)
        size = kernel[0] if kernel else self.pick(1, 2, 3, 3, 5, 9)
        if self.pick(True, False, False):
            image = self.builder.add(Reshape(shape=(x.shape[0], 1, *x.shape[1:])), x)
            y = super().conv(image, filters, (1, size), groups=groups, **{"padding": "same"} | choices)
            return self.builder.add(Reshape(shape=(y.shape[0], *y.shape[2:])), y)
        stride, dilation = choices.get("strides", (self.pick(1, 1, 2, 3),))[0], self.pick(1, 1, 2, 4)
        total = (size - 1) * dilation if choices.get("padding") else self.pick(0, 1, (size - 1) * dilation)
        before = self.pick(total, total // 2)
        op = Conv1D(
            strides=(stride,),
            dilations=(dilation,),
            padding=((before, total - before),),
            accumulator=accumulator_for(x),
        )
        return self.linear(op, x, (filters, size, x.shape[2] // groups))

    def transposed(self, x):
        groups, rank = self.pick(self.groups(x), self.groups(x), x.shape[-1]), x.type.rank - 2
        strides, size = (tuple(self.rng.integers(1, [4, 5][which], rank).tolist()) for which in (0, 1))
        op = ConvTranspose(
            strides=self.pick(strides, (2,) * rank),
            dilations=self.pick((), (), (), (2,) * rank),
            crop=self.pick((), tuple(map(tuple, self.rng.integers(-1, 3, (rank, 2)).tolist()))),
            accumulator=accumulator_for(x),
        )
        return self.linear(op, x, (groups * self.pick(1, 2, 3, 4, 8), *size, x.shape[-1] // groups))
