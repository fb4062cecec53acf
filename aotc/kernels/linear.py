"""A convolution or dense layer with its fused tail, as the matrix and depthwise kernels of every core see it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aotc.ir import Array, DType, Node, Range, Tensor
from aotc.kernels.contract import Job, Kernel, NotApplicableError, Operators, Stages, require, required
from aotc.kernels.elementwise.addition import Addition, take_addition
from aotc.kernels.geometry import Geometry
from aotc.kernels.requantize.staircase import Staircase
from aotc.ops.fixed_point import Rounding
from aotc.ops.linear import Conv, Conv1D, Conv2D, Dense
from aotc.ops.tail import BiasAdd, Requantize

_LEAST_SAVING = 256  # bytes of weights, which repay the code that takes nibbles apart
_MOST_JOINED_WEIGHTS = 160  # which are too few to count as extra flash


@dataclass(frozen=True, eq=False)
class LinearLayer:
    """A float layer has float32 weights, bias and accumulator, and `float_bounds` in place of a staircase."""

    input: Tensor
    output: Tensor
    geometry: Geometry
    weights: Array  # int16 [filters, kernel height, kernel width, depth], less their zero points
    weight_dtype: DType  # in which they are to be stored
    bias: Array  # int64 [filters]
    accumulator: DType
    input_range: Range
    sum_range: Range  # bias included
    staircase: Staircase | None  # None if the output is the sums themselves
    residual: Addition | None  # its `a` is the staircase's result, and its `b` another operand
    float_bounds: tuple[float, float] = (-math.inf, math.inf)  # to which a float layer's sums are clamped

    @property
    def is_float(self) -> bool:
        return self.accumulator is DType.FLOAT32

    @property
    def filters(self) -> int:
        return self.geometry.out_channels

    @property
    def depth(self) -> int:
        """The input channels that one filter reads."""
        return int(self.weights.shape[-1])

    @property
    def groups(self) -> int:
        return self.geometry.channels // self.depth

    @property
    def is_depthwise(self) -> bool:
        """Whether each filter reads one of several channels. Filter f reads channel `f // (filters // groups)`."""
        return self.depth == 1 and self.groups > 1

    @property
    def patch_length(self) -> int:
        return self.geometry.taps * self.depth

    @property
    def matrix(self) -> Array:
        """The weights as `[filters, patch_length]`."""
        return self.weights.reshape(self.filters, -1)

    @cached_property
    def fits_nibbles(self) -> bool:
        return bool(self.weights.min() >= -8 and self.weights.max() < 8)

    @cached_property
    def has_int8_weights(self) -> bool:
        return not self.is_float and bool(self.weights.min() >= -128 and self.weights.max() <= 127)

    @property
    def is_all_int8(self) -> bool:
        """The usual case: int8 in, weights that are to be stored as int8, 32-bit sums, and int8 out."""
        are_bytes = self.input.type.dtype is self.output.type.dtype is DType.INT8
        stores_bytes = self.has_int8_weights and self.weight_dtype is not DType.INT4
        return are_bytes and stores_bytes and self.accumulator is DType.INT32

    @cached_property
    def folded_bias(self) -> Array:
        """The bias for a kernel that multiplies the stored input as it is, and fills padding with the zero point.

        It is of the accumulator's type. It may have wrapped around, as the sums may on their way to a right total.
        """
        if self.is_float:
            return self.bias
        return self._unwrapped_bias.astype(self.accumulator.numpy)

    @property
    def may_wrap_int32(self) -> bool:
        """Whether its sums or its folded bias may, so that a kernel with wider sums would differ."""
        is_unbounded = self.staircase is None or self.staircase.reach().max() >= 2**31
        has_wrapped = not np.array_equal(self._unwrapped_bias, self.folded_bias)
        return self.accumulator is DType.INT32 and bool(is_unbounded or has_wrapped)

    @property
    def _unwrapped_bias(self) -> Array:
        return np.asarray(self.bias - self.input.type.zero_point * self.matrix.sum(axis=1, dtype=np.int64))


class LinearKernel(Kernel):
    """The base of matrix and depthwise kernels. `tensors` is the input, the output, then any residual."""

    computes: Operators = (Dense, Conv)
    finds_each_row = True
    is_float = False

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.layer = job.shared(linear_layer)
        require(self.layer.is_float == self.is_float, f"The layer is{' not' * (not self.is_float)} float.")
        self.geometry = self.layer.geometry

    @property
    def operands(self) -> tuple[Tensor, ...]:
        layer = self.layer
        return layer.input, layer.output, *([layer.residual.b] if layer.residual else [])


def storages(job: Job) -> dict[Job, int]:
    """The job and its twins that store the weights otherwise, each with its extra bytes.

    Weights that fit 4 bits may take 4 or 8. A few channels that would leave most lanes empty may join their groups.
    """
    try:
        layer = job.shared(linear_layer)
    except NotApplicableError:
        return {job: 0}
    if layer.groups > 1 and not layer.is_float and layer.weights.size * layer.groups <= _MOST_JOINED_WEIGHTS:
        return {job: 0, replace(job, joins_groups=True): 0}
    saving, are_nibbles = layer.weights.size // 2, layer.weight_dtype is DType.INT4
    if layer.is_float or not layer.fits_nibbles or not (are_nibbles or saving >= _LEAST_SAVING):
        return {job: 0}
    twin = replace(job, weight_dtype=DType.INT8 if are_nibbles else DType.INT4)
    return {job: 0, twin: saving} if are_nibbles else {twin: 0, job: saving}


def linear_layer(job: Job) -> LinearLayer:
    stages = Stages(job)
    op, node = stages.expect(Dense, Conv1D, Conv2D)
    (x, weights), sums = node.inputs, node.output
    require(weights.is_constant, "The weights are constant.")
    require(x.type.dtype is not DType.UINT8, "The input is signed.")
    if isinstance(op, Conv):
        geometry = Geometry.of_window(op.window(weights.type), op.layout, x.shape, sums.shape)
    else:
        geometry = Geometry.of_vectors(x.shape, sums.shape)
    is_float = x.type.dtype is DType.FLOAT32
    bias: Array = np.zeros(geometry.out_channels, np.float32 if is_float else np.int64)
    bits = 0  # of a fraction, in the bias so far
    while stage := stages.take(BiasAdd):
        addend, bits = stage[1].inputs[1], bits + stage[0].fraction_bits
        require(addend.is_constant and stage[0].is_on_last_axis(sums.type), "The bias is a constant for each filter.")
        bias, sums = bias * (1 << stage[0].fraction_bits) + addend.value.data, stage[1].output
    staircase = residual = None
    if requantize := stages.take(Requantize):
        staircase = _staircase(*requantize, job.ranges[sums], stages)
        residual = take_addition(stages, job.node.output)
    float_bounds = stages.take_float_clamps(sums) if is_float else (-math.inf, math.inf)
    stages.expect_end()
    sum_range = job.ranges[sums]
    if bits:
        staircase = _of_whole_sums(required(staircase, "Sums with a fraction are requantized."), bias, bits)
        sum_range = Range(node.output.type, staircase.least_sum, staircase.greatest_sum)
    shape = (geometry.out_channels, geometry.kernel_height, geometry.kernel_width, -1)
    filters = (weights.value.data if is_float else weights.value.centered_bytes).reshape(shape)
    return LinearLayer(
        input=x,
        output=job.node.output,
        geometry=geometry,
        weights=_over_all_channels(filters, geometry.channels) if job.joins_groups else filters,
        weight_dtype=job.weight_dtype or weights.type.dtype,
        bias=bias >> bits if bits else bias,
        accumulator=node.output.type.dtype,
        input_range=job.ranges[x],
        sum_range=sum_range,
        staircase=staircase,
        residual=residual,
        float_bounds=float_bounds,
    )


def _over_all_channels(filters: Array, channels: int) -> Array:
    groups = channels // filters.shape[-1]
    is_own = np.arange(len(filters))[:, None] * groups // len(filters) == np.arange(channels) // filters.shape[-1]
    return np.asarray(np.tile(filters, groups) * is_own[:, None, None])


def _staircase(op: Requantize, node: Node, sums: Range, stages: Stages) -> Staircase:
    multiplier = op.multiplier(sums.type)
    mantissa, exponent = (
        np.broadcast_to(each.ravel(), sums.low.shape).astype(np.int64)
        for each in (multiplier.mantissa, multiplier.exponent)
    )
    low, high = stages.take_clamps(node.output)
    return Staircase(
        mantissa, exponent, op.rounding, op.dtype, op.zero_point, low, high, sums.low, sums.high, op.may_wrap(sums)
    )


def _of_whole_sums(stairs: Staircase, bias: Array, bits: int) -> Staircase:
    """From one whose sums and bias have so many fraction bits."""
    require(stairs.rounding is Rounding.EVEN, "Sums with a fraction take even rounding.")
    require(stairs.reach().max() < 2**31, "Sums with a fraction do not wrap around.")
    return replace(
        stairs,
        exponent=stairs.exponent + bits,
        least_sum=stairs.least_sum >> bits,
        greatest_sum=stairs.greatest_sum >> bits,
        fraction=bias % (1 << bits),
        fraction_bits=bits,
    )
