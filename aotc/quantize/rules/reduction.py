"""Sums, means, and the position of an extreme."""

from dataclasses import replace

from aotc.ir import DType, Op, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.reduction import ArgMax, ArgMin, Mean, Sum, Summing
from aotc.ops.rescaling import BYTES
from aotc.quantize.reals import Emitter, Real, Target, accepts
from aotc.quantize.rule import folds


@folds(Sum, Mean)
def summing(emitter: Emitter, op: Summing, x: Real) -> Real:
    def in_integers(target: Target) -> Tensor | None:
        source = None if x.stays_in_float() else x.narrow_or_finer()
        rescaling = replace(
            op, scale=target.scale, zero_point=target.zero_point, dtype=target.dtype, rounding=Rounding.EVEN
        )
        return emitter.add(rescaling, source) if source and accepts(rescaling, source) else None

    if x.constant is not None:
        return Real.of_floats(emitter, emitter.add(op, x.floats))
    # A result that stays float is taken in 16 bits, so that the much larger input need not be converted.
    finely = None
    if x.narrow and x.narrow.type.dtype in BYTES:
        growth = max(op.count(x.narrow.type), 128) if isinstance(op, Sum) else 1
        finely = in_integers(Target(DType.INT16, x.narrow.type.scale * growth / 128))
    floats = emitter.add(Dequantize(), finely) if finely else emitter.add(op, x.floats)
    return Real(emitter, floats.shape, lambda: floats, in_integers)


@folds(ArgMax, ArgMin)
def position(emitter: Emitter, op: Op, x: Real) -> Tensor:
    return emitter.add(op, x.narrow or x.floats)
