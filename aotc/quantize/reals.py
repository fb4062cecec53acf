"""Float tensors whose computation is put off until it is known whether a quantize follows.

If one does, the layer becomes an integer operator with that scale and zero point. Float arithmetic is emitted only
for a result that is really wanted in float, or that no integer operator gives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from aotc.ir import Array, DType, GraphBuilder, Op, Quant, Shape, Tensor, TensorType
from aotc.ops.conversion import Dequantize, Quantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.movement import Reshape
from aotc.ops.piecewise import Piecewise
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.reference import apply
from aotc.ops.rescaling import BYTES, is_narrow
from aotc.ops.tail import Requantize
from aotc.quantize.bounds import Samples

_MOST_CONVERSIONS = 8  # beyond which floats, such as an unrolled layer's steps, are joined first and quantized once


@dataclass(frozen=True)
class Target:
    """How real numbers are to be stored."""

    dtype: DType
    scale: float
    zero_point: int = 0

    @classmethod
    def of(cls, x: Tensor) -> Self:
        return cls(x.type.dtype, x.type.scale, x.type.zero_point)

    def type(self, shape: Shape) -> TensorType:
        return TensorType(shape, self.dtype, Quant.per_tensor(self.scale, self.zero_point))

    def signed(self) -> "Target":
        """The same real numbers in int8, if this is uint8."""
        return Target(DType.INT8, self.scale, self.zero_point - 128) if self.dtype is DType.UINT8 else self

    @property
    def quantize(self) -> Quantize:
        return Quantize(scale=self.scale, zero_point=self.zero_point, dtype=self.dtype, rounding=Rounding.EVEN)

    def requantize(self, rounding: Rounding) -> Requantize:
        return Requantize(scale=self.scale, zero_point=self.zero_point, dtype=self.dtype, rounding=rounding)

    def nearest(self, real: float) -> int:
        """The stored value for a real number."""
        return int(apply(self.quantize, Tensor.constant("", np.array(real, np.float32)).value)[0].data)


@dataclass(frozen=True)
class Emitter:
    """Adds nodes in the name of one layer."""

    builder: GraphBuilder
    name: str
    origins: tuple[str, ...]
    may_round: bool = True  # a tensor that has no pair, to 16 bits

    def add(self, op: Op, *inputs: Tensor) -> Tensor:
        (only,) = self.add_node(op, *inputs)
        return only

    def add_node(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not all(tensor.is_constant for tensor in inputs):
            names = [self.name] * len(op.output_types(*(tensor.type for tensor in inputs)))
            return self.builder.add_node(op, inputs, names, self.origins).outputs
        return tuple(Tensor(inputs[0].name, v.type, v.data) for v in apply(op, *(t.value for t in inputs)))

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self.add(Reshape(shape=shape), x)

    def arithmetic(self, operation: Operation, a: Tensor, b: Tensor) -> Tensor:
        return self.add(Arithmetic(operation=operation), a, b)

    def requantize(self, x: Tensor, target: Target) -> Tensor:
        if x.type == target.type(x.shape):
            return x
        rounding = Rounding.REDUCED if x.type.dtype is DType.INT64 else Rounding.EVEN
        return self.add(target.requantize(rounding), x)

    def in_16_bits(self, x: Tensor) -> Tensor:
        """Exactly the same real numbers."""
        return self.requantize(x, Target(DType.INT16, x.type.scale / 64)) if x.type.dtype in BYTES else x

    def as_dtype(self, x: Tensor, dtype: DType) -> Tensor | None:
        """Exactly the same real numbers in another element type, if that is as wide."""
        shift = dtype.limits[0] - x.type.dtype.limits[0]
        fits = dtype.size == x.type.dtype.size
        return self.requantize(x, Target(dtype, x.type.scale, x.type.zero_point + shift)) if fits else None


@dataclass(frozen=True, eq=False)
class Real:
    emitter: Emitter
    shape: Shape
    in_float: Callable[[], Tensor]
    in_integers: Callable[[Target], Tensor | None] | None = None
    stored: Tensor | None = None  # quantized integers that stand for exactly these numbers
    affine: tuple[Tensor, Array, Array] | None = None  # they are that tensor's times the gains, plus the offsets
    _results: dict[Target, Tensor] = field(default_factory=dict)

    @classmethod
    def of_floats(cls, emitter: Emitter, floats: Tensor) -> Self:
        return cls(emitter, floats.shape, lambda: floats)

    @classmethod
    def of_stored(cls, emitter: Emitter, stored: Tensor) -> Self:
        def in_integers(target: Target) -> Tensor | None:
            return None if stored.is_constant else emitter.requantize(stored, target)

        return cls(emitter, stored.shape, lambda: emitter.add(Dequantize(), stored), in_integers, stored)

    @cached_property
    def floats(self) -> Tensor:
        return self.in_float()

    @property
    def constant(self) -> Array | None:
        """The numbers themselves, if they are known now."""
        is_known = self.stored.is_constant if self.stored else self.in_integers is None
        return self.floats.data if is_known else None

    @property
    def exact_constant(self) -> Array | None:
        """`constant` in float64, since float32 would not hold every int32 bias."""
        if self.stored and self.stored.is_constant and self.stored.type.dtype is DType.INT32:
            return np.asarray(self.stored.value.centered * self.stored.type.scales)
        return None if self.constant is None else self.constant.astype(np.float64)

    @property
    def narrow(self) -> Tensor | None:
        """`stored`, if it can be an integer operator's input."""
        return self.stored if self.stored and is_narrow(self.stored.type) else None

    def quantized(self, target: Target) -> Tensor:
        if self.stored and self.stored.type == target.type(self.shape):
            return self.stored
        if target not in self._results:
            result = self.in_integers(target) if self.in_integers else None
            self._results[target] = result or self._in_pieces(target) or self.emitter.add(target.quantize, self.floats)
        return self._results[target]

    def _in_pieces(self, target: Target) -> Tensor | None:
        """If it is a function of one 16-bit tensor, which has too many values for a table."""
        builder = self.emitter.builder
        source = Samples(builder).source(self.floats)
        if not source or source.is_constant or (source.type.dtype, source.shape) != (DType.INT16, self.shape):
            return None
        pieces = Piecewise.through(Samples(builder, 2**16).values(self.floats), target.type(self.shape))
        return self.emitter.add(pieces, source) if pieces else None

    def stays_in_float(self) -> bool:
        """Whether float arithmetic computes it whatever follows. Rounding it to 16 bits would then only lose bits."""
        if self.stored or self.constant is not None:
            return False
        x = finer = self.narrow_or_finer()
        builder = self.emitter.builder
        while x and finer and x.type.quant == finer.type.quant and (node := builder.producers.get(x)):
            x = node.inputs[0]  # back through the moves and clamps that follow the quantize
        return bool(x and x.type.dtype is DType.FLOAT32 and not Samples(builder).is_a_table(x))

    def narrow_or_finer(self) -> Tensor | None:
        """`narrow`; or where a quantizer has left a result in float and its range is known, that in 16 bits."""
        if self.stored or not self.emitter.may_round:
            return self.narrow
        greatest = Samples(self.emitter.builder).greatest_magnitude(self.floats)
        if not 1e-30 < greatest < 1e30:
            return None
        return self.quantized(Target(DType.INT16, float(np.float32(greatest / 32767))))


def rearranged(emitter: Emitter, x: Real, move: Callable[[Tensor], Tensor]) -> Real:
    """Applies something that commutes with quantization, such as moving elements or picking the greatest."""
    if x.narrow:
        return Real.of_stored(emitter, move(x.narrow))
    floats = move(x.floats)
    if floats.is_constant:
        return Real.of_floats(emitter, floats)
    return Real(emitter, floats.shape, lambda: floats, lambda target: move(x.quantized(target)))


def blended(emitter: Emitter, source: Tensor, blend: Callable[[Tensor, Target], Tensor]) -> Real:
    """Applies a weighted mean of integers, which keeps their type. If it is wanted in float, it is taken in 16 bits."""
    # Room for a zero point at either end of the range, and for a cubic's overshoot.
    fine = Target(DType.INT16, source.type.scale * (1 / 64 if source.type.dtype in BYTES else 2))
    finely = blend(emitter.in_16_bits(source), fine)

    def in_integers(target: Target) -> Tensor:
        alike = emitter.as_dtype(source, target.dtype)
        return blend(alike, target) if alike else emitter.requantize(finely, target)

    return Real(emitter, finely.shape, lambda: emitter.add(Dequantize(), finely), in_integers)


def combined(emitter: Emitter, parts: Sequence[Real], combine: Callable[..., Tensor]) -> Real:
    """As `rearranged`, for several tensors. `combine` gets them all with the same quantization."""
    stored = [part.narrow for part in parts if part.narrow]
    if len(stored) == len(parts) and len(set(map(Target.of, stored))) == 1:
        return Real.of_stored(emitter, combine(*stored))
    floats = combine(*(part.floats for part in parts))
    if floats.is_constant:
        return Real.of_floats(emitter, floats)

    def in_integers(target: Target) -> Tensor | None:
        quantized, producers = [part.quantized(target) for part in parts], emitter.builder.producers
        conversions = sum(x in producers and isinstance(producers[x].op, Quantize) for x in quantized)
        return None if conversions == len(parts) > _MOST_CONVERSIONS else combine(*quantized)

    return Real(emitter, floats.shape, lambda: floats, in_integers)


def accepts(op: Op, *operands: Tensor) -> bool:
    """Whether an integer operator can do it. Extreme scales, for one, are left to float."""
    return all(holds(op, *(each.type for each in operands)) for holds in op.restrictions().values())
