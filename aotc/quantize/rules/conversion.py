"""The pairs themselves. A quantize is what makes the layers before it settle on integers."""

from dataclasses import replace

from aotc.ir import Tensor
from aotc.ops.conversion import Dequantize, Quantize
from aotc.ops.custom import CustomOp
from aotc.quantize.reals import Emitter, Real, Target
from aotc.quantize.rule import folds


@folds(Quantize)
def quantize(emitter: Emitter, op: Quantize, x: Real) -> Tensor:
    """One that rounds as TFLite's does is a step in its own right."""
    target = Target(op.dtype, op.scale, op.zero_point)
    return x.quantized(target) if op == target.quantize else emitter.add(op, x.floats)


@folds(Dequantize)
def dequantize(emitter: Emitter, op: Dequantize, x: Tensor) -> Real:
    """Where it is part of a custom operator's layer, that is asked for the scale of the quantize that follows."""
    node, real = emitter.builder.producers.get(x), Real.of_stored(emitter, x)
    if not (
        node and isinstance(custom := node.op, CustomOp) and (node.origins, node.outputs) == (emitter.origins, (x,))
    ):
        return real

    def in_integers(target: Target) -> Tensor:
        wanted = target.signed()
        result = emitter.add(replace(custom, scale=wanted.scale, zero_point=wanted.zero_point), *node.inputs)
        return emitter.requantize(result, target)

    return replace(real, in_integers=in_integers)
