"""Whole networks of any operators, in any order that their types allow."""

import numpy as np

from aotc.errors import InputError
from aotc.ir import DType, State, Tensor
from aotc.ops.activations import Logistic
from aotc.ops.binary import Add, Affine, Mul, Prelu, SquaredDifference, Sub
from aotc.ops.conversion import Dequantize, Quantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.indexing import Gather, Tile
from aotc.ops.linear import Conv1D, Conv2D
from aotc.ops.loop import Loop, body_of, step_of
from aotc.ops.movement import Concat, Pad, Reinterpret, Reshape, Slice
from aotc.ops.plain import Function, Unary
from aotc.ops.pool import MaxPool
from aotc.ops.reduction import Mean
from aotc.ops.resample import Coordinates, Resize, Snap
from aotc.ops.rescaling import BYTES, is_narrow
from aotc.ops.softmax import Softmax
from aotc.ops.standardization import BatchNorm, Standardize
from aotc.ops.tail import Requantize
from aotc.ops.window import same_padding
from tests.support import arithmetic_cases as cases
from tests.support.attention import attention
from tests.support.binary_layers import with_constant
from tests.support.cameras import random_camera
from tests.support.detectors import detect_boxes
from tests.support.differential.layers import ExtremeNetwork, is_real, need
from tests.support.graphs import accumulator_for, random_values
from tests.support.movements import KINDS, random_movement

_MOST_ELEMENTS = 20_000
_OTHER_TYPES = (DType.UINT8, DType.INT16, DType.FLOAT32)
_SAME_SHAPE = {"strides": (1, 1), "padding": "same"}
_FAMILIES = [*cases.ALL, cases.chain, cases.quantized_binary, cases.quantized_binary, cases.pool, cases.reduce]


def random_network(rng, linear_share):
    """`linear_share` of its steps are those that have tuned kernels."""
    grower = _TallGrower if rng.random() < 0.1 + linear_share / 3 else _Grower
    return grower(rng, wildness=rng.choice([0, 0.15, 0.5])).grow(linear_share)


class _Grower(ExtremeNetwork):
    """A step takes a tensor and adds a few nodes. One that breaks a restriction is undone, and another is drawn."""

    step_counts = (1, 2, 2, 3, 3, 4, 6)
    depth = 0  # in loops
    recency = 2  # how many times likelier a step is to take the latest tensor than any earlier one

    def grow(self, linear_share):
        self.states, self.tensors = [], [self.first_input()]
        linear = [self.convolution] * 4 + [self.per_channel] * 3 + [self.fully_connected, self.residual, self.pooling]
        linear += [self.addition, self.padded, self.separable, self.global_mean]
        others = [self.arithmetic] * 9 + [self.movement] * 4 + [self.transposed, self.join, self.join, self.reshape]
        others += [self.split, self.island, self.excitation, self.upsampling, self.delay, self.accumulation]
        others += [self.conversion, self.conversion, self.normalized, self.detection, self.looped, self.looped]
        linear += [self.looped] * self.pick(0, 0, 1)
        linear += [self.attention, self.scaled_channels, self.vector_norm]
        others += [self.scaled_channels, self.vector_norm, self.shuffled]
        steps = self.pick(*self.step_counts)
        while len(self.tensors) <= steps:
            x = self.pick(*self.tensors, *self.tensors[-1:] * (self.recency * len(self.tensors)))
            self.attempt(self.pick(*(linear if self.rng.random() < linear_share else others)), x)
        read = {tensor for node in self.builder.nodes for tensor in node.inputs}
        outputs = [x for x in self.tensors[1:] if x not in read or self.rng.random() < 0.1] or self.tensors[-1:]
        if self.rng.random() < 0.04:  # an input, a state, or the same output again
            outputs.append(self.pick(*self.tensors, *(state.current for state in self.states)))
        return self.builder.finish({f"out{index}": x for index, x in enumerate(outputs)}, self.states)

    def attempt(self, step, x):
        lists = self.builder.inputs, self.builder.nodes, self.states
        lengths = list(map(len, lists))
        self.builder.origins = (f"{step.__name__}_{len(self.tensors)}",)
        try:
            y = step(x)
            need(y.type.elements <= _MOST_ELEMENTS and y.type.rank <= 5)
            self.tensors.append(y)
        except InputError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]

    def first_input(self):
        if self.rng.random() < 0.03:
            op, frame = random_camera(self.rng)
            return self.builder.add(Reinterpret(scale=1 / 255), self.builder.add(op, self.declare(frame)))
        if self.rng.random() < 0.06:
            return self.filtered_signal()

        def length():
            return self.pick(1, 2, 3, 4, 5, 6, 8, int(self.rng.integers(1, 20)))

        spatial = self.pick(*[(length(), length())] * 6, (3 * length(),), (3 * length(),), (1, 3 * length()), ())
        channels = self.pick(1, 3, self.channels(), self.channels())
        dtype = self.pick(*[DType.INT8] * 7, DType.UINT8, DType.INT16, DType.FLOAT32, DType.FLOAT32)
        return self.input((self.pick(*[1] * 10, 2, 3), *spatial, channels), dtype)

    def filtered_signal(self):
        """A first layer whose pixels may be taken abreast."""
        stride, rows = self.pick(1, 1, 2, 3, 4, 8), self.pick((), (), (), (3,))
        shape = (1, *rows, 2 * stride * self.pick(4, 9, 30, 150), self.pick(1, 1, 2, 3))
        x, taps = self.input(shape, self.pick(DType.INT8, DType.INT8, DType.INT16)), stride + self.pick(1, 4, 7, 30)
        padding = *[(0, 0)] * len(rows), (before := self.pick(0, 1, taps // 2, taps - 1), taps - 1 - before)
        ones = (1,) * len(rows)
        op = (Conv2D if rows else Conv1D)(strides=(*ones, stride), padding=padding, accumulator=accumulator_for(x))
        return self.linear(op, x, (self.pick(1, 4, 6, 8, 16), *ones, taps, shape[-1]))

    def result(self, x):
        return {
            "scale": x.type.scale * self.pick(1, 2, self.rng.uniform(0.3, 3)),
            "zero_point": self.zero_point(x.type.dtype),
        }

    def like(self, x, other):
        """`other`, with the type and quantization of `x`."""
        if (other.type.dtype, other.type.quant) == (x.type.dtype, x.type.quant):
            return other
        need(is_narrow(x.type))
        quant = {"scale": x.type.scale, "zero_point": x.type.zero_point}
        is_free = other.type.dtype is x.type.dtype and self.pick(True, False)
        return self.builder.add(Reinterpret(**quant) if is_free else Requantize(**quant, dtype=x.type.dtype), other)

    def operand(self, type):
        """An earlier tensor of this shape and element type, a constant or another input."""
        earlier = [x for x in self.tensors if (x.shape, x.type.dtype) == (type.shape, type.dtype)]
        if earlier and self.pick(True, True, False):
            return self.pick(*earlier)
        return (self.pick(True, False) and self.declare(type)) or Tensor("c", type, cases.values(self.rng, type))

    def convolution(self, x):
        return self.conv(x, groups=self.groups(x))

    def per_channel(self, x, multiplier=None):
        need(x.type.rank > 2)
        return self.conv(x, x.shape[-1] * (multiplier or self.pick(1, 1, 1, 1, 2, 3, 8)), groups=x.shape[-1])

    def separable(self, x):
        return self.conv(self.per_channel(x, 1), kernel=(1, 1))

    def fully_connected(self, x):
        need(x.type.rank > 0)
        if x.type.rank > 2 and self.pick(True, True, False):
            x = self.builder.add(Reshape(shape=(x.shape[0], x.type.elements // x.shape[0])), x)
        return self.dense(x, self.channels())

    def residual(self, x):
        need(x.type.rank > 2)
        branch = self.conv(x, **_SAME_SHAPE) if self.pick(True, False) else x
        groups = self.pick(1, 1, x.shape[-1]) if branch is x else 1
        return self.add(*self.pick(list, reversed)([x, self.conv(branch, x.shape[-1], groups=groups, **_SAME_SHAPE)]))

    def addition(self, x):
        need(is_real(x))
        other = self.operand(x.type)
        need(is_real(other))
        return self.add(x, other)

    def pooling(self, x):
        need(x.type.rank == 4 and is_real(x))
        return self.pool(x)

    def global_mean(self, x):
        need(x.type.rank > 2 and is_narrow(x.type))
        op = Mean(axes=tuple(range(1, x.type.rank - 1)), keep_dims=self.pick(True, False), **self.result(x))
        return self.builder.add(op, x)

    def padded(self, x):
        need(x.type.rank > 2)
        spatial = map(tuple, self.rng.integers(0, 4, (x.type.rank - 2, 2)).tolist())
        op = Pad(padding=((0, 0), *spatial, self.pick((0, 0), (0, 0), (0, 3))), value=self.pick(None, None, None, 1))
        return self.pick(self.convolution, self.per_channel)(self.builder.add(op, x))

    def arithmetic(self, x):
        family = self.pick(*_FAMILIES)
        for _ in range(40):  # a family draws its element type and rank, which may not be those of x
            try:
                y = self.builder.add(*family(_CaseOn(self, x)))
            except InputError:
                continue
            return self.activate(y) if is_narrow(y.type) and self.pick(True, False, False) else y
        return need(False)

    def movement(self, x):
        need(x.type.rank > 0)
        op, types = random_movement(self.pick(*(kind for kind in KINDS if kind != "concat")), self.rng, shape=x.shape)
        return self.builder.add(op, x, *map(self.operand, types[1:]))

    def reshape(self, x):
        need(x.type.rank > 0)
        count, (first, *rest) = x.type.elements, x.shape
        shapes = [
            (count,),
            (count // x.shape[-1], x.shape[-1]),
            (first, 1, *rest),
            (1, count // x.shape[-1], x.shape[-1]),
        ]
        shapes += [(1, count // 6, 2, 3), (first, count // first // 4, 1, 4), (*x.shape, 1)]
        return self.builder.add(Reshape(shape=self.pick(*shapes)), x)

    def part(self, x, axis, start, length):
        def along(value, others):
            return (*others[:axis], value, *others[axis + 1 :])

        return self.builder.add(Slice(starts=along(start, (0,) * x.type.rank), shape=along(length, x.shape)), x)

    def shuffled(self, x):
        need(x.type.rank > 2)
        channels = self.rng.permutation(x.shape[-1])[: self.pick(None, self.channels())]
        return self.builder.add(Gather(axis=-1), x, Tensor.constant("channels", channels.astype(np.int32)))

    def axis(self, x):
        need(x.type.rank > 0)
        return self.pick(*range(x.type.rank), min(1, x.type.rank - 1), x.type.rank - 1)

    def join(self, x):
        axis = self.axis(x)

        def rest(tensor):
            return tensor.shape[:axis], tensor.shape[axis + 1 :], tensor.type.rank

        parts = [x, self.operand(x.type), *(each for each in self.tensors if rest(each) == rest(x))]
        parts += [self.conv(x, x.shape[-1], **_SAME_SHAPE)] if x.type.rank > 2 and self.pick(True, False) else []
        chosen = [self.like(x, parts[index]) for index in self.rng.permutation(len(parts))[: self.pick(1, 2, 2, 3)]]
        return self.builder.add(Concat(axis=axis), *self.pick(chosen, [x, *chosen], [*chosen, x]))

    def split(self, x):
        """Both parts go on."""
        axis = self.axis(x)
        need(x.shape[axis] > 1)
        cut = int(self.rng.integers(1, x.shape[axis]))
        head, tail = self.part(x, axis, 0, cut), self.part(x, axis, cut, x.shape[axis] - cut)
        self.tensors.append(head)
        return tail

    def island(self, x):
        """8 bits become a table, so that even a transcendental function is exact."""
        need(is_narrow(x.type))
        function = self.pick(*(Function if x.type.dtype in BYTES else cases.EXACT_FUNCTIONS))
        real = self.builder.add(Unary(function=function, alpha=0.3, beta=0.4), self.builder.add(Dequantize(), x))
        return self.builder.add(Quantize(dtype=x.type.dtype, **self.result(x)), real)

    def conversion(self, x):
        """Between floats and integers, with a layer of the new kind after it."""
        need(is_real(x))
        op = Dequantize() if x.type.quant else Quantize(scale=self.rng.uniform(0.01, 0.1), zero_point=self.zero_point())
        return self.pick(self.convolution, self.per_channel, self.fully_connected)(self.builder.add(op, x))

    def normalized(self, x):
        """A float layer with a batch norm."""
        x = self.builder.add(Dequantize(), x) if is_narrow(x.type) else x
        need(x.type.dtype is DType.FLOAT32 and x.type.rank > 1)
        y = self.conv(x, activation="none") if x.type.rank > 2 else self.dense(x, activation="none")
        vectors = self.rng.uniform(0.2, 2, (4, y.shape[-1])).astype(np.float32)
        return self.activate(self.builder.add(BatchNorm(), y, *(Tensor.constant("c", each) for each in vectors)))

    def scaled_channels(self, x):
        """A batch norm that was not folded, or PReLU, and perhaps a pool that could go first."""
        need(x.type.dtype is DType.INT8 and x.type.is_per_tensor and x.type.rank > 1)
        shape = self.pick(x.shape[-1:], x.shape[-1:], (x.shape[1], *[1] * (x.type.rank - 2)))
        for kind in self.pick([Mul, Add], [Prelu], [Affine], [Affine]):
            x = with_constant(self, x, kind, shape)
        return self.pool(x) if x.type.rank == 4 and self.pick(True, False) else x

    def vector_norm(self, x):
        """A softmax, or a layer norm: as one operator with its gains, or spelled out as Keras does."""
        if x.type.dtype is DType.INT16:
            return self.builder.add(Softmax(dtype=DType.INT16), x)
        need(x.type.dtype is DType.INT8 and x.type.is_per_tensor and x.type.rank > 1)
        match self.pick("softmax", "even softmax", "standardize", "spelled out"):
            case "softmax":
                return self.builder.add(Softmax(), x)
            case "even softmax":
                return self.builder.add(Softmax(rounding=Rounding.EVEN, scale=1 / 255, zero_point=-128), x)
            case "standardize":
                wide = self.builder.add(Standardize(axes=(x.type.rank - 1,), centered=self.pick(True, False)), x)
                return with_constant(self, wide, Affine, x.shape[-1:])
        mean = self.builder.add(Mean(axes=(-1,), keep_dims=True, **self.result(x)), x)
        return self.builder.add(self.pick(Sub, Mul, SquaredDifference)(**self.result(x)), x, mean)

    def attention(self, x):
        need(x.type.rank == 3 and is_real(x))
        return attention(self, x, heads=self.pick(1, 2, 2, 3), depth=self.pick(1, 3, 4, 8, 16, 35))

    def excitation(self, x):
        """Squeeze-and-excitation, or the swish."""
        need(x.type.rank > 2 and is_narrow(x.type))
        gate = x
        if self.pick(True, True, False):
            mean = self.builder.add(Mean(axes=tuple(range(1, x.type.rank - 1)), keep_dims=True), x)
            gate = self.dense(mean, x.shape[-1])
        return self.builder.add(
            Mul(**self.result(x)), *self.pick(list, reversed)([x, self.builder.add(Logistic(), gate)])
        )

    def upsampling(self, x):
        """As Keras writes it: as a blend, with tiles, or with slices."""
        need(x.type.rank > 2)
        if self.pick(True, False):
            size = tuple(self.pick(2 * length, 2 * length, length + 3) for length in x.shape[1:-1])
            ways = {"snap": Snap.HALF_AWAY, "tflite": True}, {"coordinates": Coordinates.ALIGN_CORNERS}, {}
            return self.builder.add(Resize(size=size, **self.pick(*ways)), x)
        count, (batch, length, *rest) = self.pick(2, 3), x.shape
        if length <= 4 and self.pick(True, False):
            steps = [self.part(x, 1, index, 1) for index in range(length)]
            return self.builder.add(Concat(axis=1), *(step for step in steps for _ in range(count)))
        wide = self.builder.add(Reshape(shape=(batch, length, 1, *rest)), x)
        tiled = self.builder.add(Tile(repeats=(1, 1, count, *[1] * len(rest))), wide)
        return self.builder.add(Reshape(shape=(batch, length * count, *rest)), tiled)

    def detection(self, x):
        need(is_real(x) and x.type.rank > 1)
        scores = self.builder.add(Reshape(shape=(1, x.type.elements // x.shape[-1], x.shape[-1])), x)
        *others, last = detect_boxes(self.rng, self.builder, self.dense(scores, 4), scores)
        self.tensors += others
        return last

    def state(self, type):
        initial = self.pick(random_values(self.rng, type), np.zeros(type.shape, type.dtype.numpy))
        return Tensor(f"state{len(self.states)}", type), initial

    def delay(self, x):
        """A window over this run's values and earlier ones, as in a streaming model, or just the last run's."""
        need(x.type.scales.size == 1)
        axis = self.axis(x)
        past, initial = self.state(x.type.with_shape((*x.shape[:axis], self.pick(1, 2, 5), *x.shape[axis + 1 :])))
        if past.type == x.type and self.pick(True, False):
            self.states.append(State(past, x, initial))
            return past
        window = self.builder.add(Concat(axis=axis), past, x)
        self.states.append(State(past, self.part(window, axis, x.shape[axis], past.shape[axis]), initial))
        return window

    def accumulation(self, x):
        need(is_narrow(x.type))
        total, initial = self.state(x.type)
        y = self.builder.add(Add(scale=x.type.scale, zero_point=x.type.zero_point), *self.pick((total, x), (x, total)))
        self.states.append(State(total, y, initial))
        return self.pick(y, y, total)

    def looped(self, x):
        """The body is a network of its own. What that has as state is carried, and any more inputs never change."""
        need(x.type.rank > 1 and x.type.scales.size == 1 and x.shape[1] <= 40 and self.depth < 2)
        inner = _BodyGrower(self.rng, self.wildness)
        inner.depth, inner.step = self.depth + 1, step_of(x.type)
        graph = inner.grow(self.pick(0.2, 0.7))
        (step, *others), nexts = graph.inputs, [state.next for state in graph.states]
        currents = [state.current for state in graph.states]
        initial = [self.pick(Tensor("c", each.current.type, each.initial), None) for each in graph.states]
        firsts = [each or self.declare(current.type) for each, current in zip(initial, currents, strict=True)]
        invariant = [
            self.pick(None, Tensor("c", y.type, random_values(self.rng, y.type))) or self.declare(y.type)
            for y in others
        ]
        stacked = [y for y in graph.outputs.values() if y.type.rank and y.type.scales.size == 1]
        body = body_of([step, *currents, *others], graph.nodes, [*stacked, *nexts])
        loop = Loop(steps=x.shape[1], carried=len(nexts), reverse=self.pick(True, False, False), body=body)
        results = self.builder.add_node(loop, [x, *firsts, *invariant]).outputs
        need(results and all(y.type.elements <= _MOST_ELEMENTS and y.type.rank <= 5 for y in results))
        self.tensors += [y for y in results[1:] if self.pick(True, False)]
        return self.part(results[0], 1, x.shape[1] - 1, 1) if stacked and self.pick(True, False, False) else results[0]


class _BodyGrower(_Grower):
    """Most start with a recurrent layer."""

    step_counts = (1, 2, 2, 3)

    def first_input(self):
        return self.declare(self.step)

    def attempt(self, step, x):
        super().attempt(self.recurrence if len(self.tensors) == 1 and self.pick(True, False) else step, x)

    def recurrence(self, x):
        need(is_real(x) and x.type.rank > 1)
        share = self.dense(x, self.channels())
        hidden, initial = self.state(share.type)
        y = self.add(share, self.dense(hidden, share.shape[-1]))
        y = (
            self.builder.add(Unary(function=Function.TANH), y)
            if y.type.dtype is DType.FLOAT32
            else self.like(hidden, y)
        )
        self.states.append(State(hidden, y, initial))
        return y


class _TallGrower(_Grower):
    """The layers of real models on images of many rows, for the narrowest kernels and for depth-first schedules."""

    step_counts, recency = (2, 3, 4, 5), 12

    def first_input(self):
        height, width = self.rng.integers([6, 2], [26, 13]).tolist()
        return self.input((1, height, width, self.pick(1, 3, 3, self.channels())))

    def channels(self):
        return self.pick(4, 8, 12, 16, 24, 32, int(self.rng.integers(1, 30)))

    def conv(self, x, filters=None, kernel=None, groups=1, **choices):
        usual = {"strides": self.pick((1, 1), (1, 1), (1, 1), (2, 2)), "dilations": (1, 1)}
        kernel = kernel or self.pick((3, 3), (3, 3), (3, 3), (3, 3), (1, 1), (5, 5))
        return super().conv(x, filters, kernel, groups, **usual | choices)


class _SequenceGrower(_Grower):
    """Stateless, on a window that is long enough for rows to outlast a run."""

    step_counts, recency = (2, 3, 4, 5), 6

    def first_input(self):
        time, channels = int(self.rng.integers(12, 60)), self.pick(1, 3, 4, 8, self.channels())
        spatial = self.pick((time,), (time,), (time, 1), (1, time), (time // 2, self.pick(2, 3, 5)))
        return self.input((self.pick(*[1] * 12, 2), *spatial, channels), self.pick(*[DType.INT8] * 6, *_OTHER_TYPES))

    def delay(self, x):
        return self.padded(x)

    def accumulation(self, x):
        return self.residual(x)


class _LongGrower(_Grower):
    """Sequences that are too long to be computed as one row. Most start with windows that overlap."""

    step_counts, recency = (1, 2, 3), 12

    def first_input(self):
        channels = self.pick(1, 3, self.channels(), self.channels())
        time = int(self.rng.integers(6000, 14_000)) // max(channels, 12)
        return self.input((1, time, 1, channels), self.pick(*[DType.INT8] * 4, DType.INT16))

    def attempt(self, step, x):
        super().attempt(self.convolution if len(self.tensors) == 1 and self.pick(True, True, False) else step, x)

    def channels(self):
        return self.pick(8, 12, 16, 20, int(self.rng.integers(1, 34)))

    def conv(self, x, filters=None, kernel=None, groups=1, **choices):
        usual = {"strides": (self.pick(1, 1, 2, 4), 1), "dilations": (self.pick(1, 1, 1, 2), 1), "padding": "same"}
        return super().conv(x, filters, kernel or (self.pick(2, 3, 3, 6, 9), 1), groups, **usual | choices)


class _PyramidGrower(_TallGrower):
    """With the wide maximum pools of a detector's neck."""

    def per_channel(self, x, multiplier=None):
        need(x.type.rank == 4 and is_real(x))
        size, strides = (self.pick(5, 7, 9), self.pick(4, 5, 9)), self.pick((1, 1), (1, 1), (2, 1))
        padding = same_padding(x.shape[1:3], size, strides, (1, 1))
        return self.builder.add(MaxPool(size=size, strides=strides, padding=padding), x)


def random_large_network(rng):
    """Of sizes that the others never draw."""
    grower = _PyramidGrower if rng.random() < 0.2 else _LongGrower
    return grower(rng, wildness=rng.choice([0, 0.15])).grow(linear_share=1)


def random_sequence_network(rng, linear_share):
    return _SequenceGrower(rng, wildness=rng.choice([0, 0.15])).grow(linear_share)


class _CaseOn(cases.Case):
    """Has a family of arithmetic cases take `x` as its first operand, and others from the network."""

    def __init__(self, grower, x):
        self.rng, self.builder, self.grower, self.x = grower.rng, grower.builder, grower, x
        self.has_type = self.has_operand = False

    def _own(self, dtype):
        return "uint8" if dtype == "int8" and self.x.type.dtype is DType.UINT8 else dtype

    def shape(self):
        need(self.x.type.rank > 0)
        return self.x.shape

    def type(self, shape, dtype, reach=8):
        if self.has_type:
            return super().type(shape, self._own(dtype), reach)
        need(self._own(dtype) == self.x.type.dtype and len(shape) == self.x.type.rank)
        self.has_type = True
        return self.x.type

    def result(self, dtype, reach=8):
        need(dtype in cases.NARROW or dtype == "uint8")
        result = super().result(self._own(dtype), reach)
        is_near = self.x.type.is_per_tensor and self._own(dtype) == self.x.type.dtype and self.rng.random() < 0.8
        return result | {"scale": self.grower.result(self.x)["scale"]} if is_near else result

    def input(self, type):
        if self.has_operand or type.dtype is not self.x.type.dtype:
            return self.operand(type)
        self.has_operand = True
        return self.x

    def operand(self, type):
        return self.grower.operand(type)
