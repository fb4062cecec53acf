"""Normalisations: with fixed statistics, with those of the tensor itself, and softmax."""

from dataclasses import replace

from aotc.errors import InputError
from aotc.ir import DType, Tensor
from aotc.ops.conversion import Dequantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.movement import Reshape
from aotc.ops.rescaling import BYTES
from aotc.ops.softmax import Softmax
from aotc.ops.standardization import BatchNorm, Standardize
from aotc.quantize.affine import affine
from aotc.quantize.reals import Emitter, Real, Target, accepts
from aotc.quantize.rule import folds

_FINE_PROBABILITY = Target(DType.INT16, 2.0**-16, -(2**15))


@folds(BatchNorm)
def batch_norm(emitter: Emitter, op: BatchNorm, x: Real, *parameters: Real) -> Real:
    constants = [data for each in parameters if (data := each.constant) is not None]
    if len(constants) < len(parameters):
        raise InputError("Its statistics, gains and offsets must be constants. Export the model for inference.")
    return affine(emitter, x, *op.as_affine(len(x.shape), *constants))


@folds(Standardize)
def standardize(emitter: Emitter, op: Standardize, x: Real) -> Real:
    whole_groups, source = _before_flattening(emitter, op, x.narrow if x.narrow and accepts(op, x.narrow) else x.floats)
    result = emitter.reshape(emitter.add(whole_groups, source), x.shape)
    return Real.of_stored(emitter, result) if result.type.quant else Real.of_floats(emitter, result)


def _before_flattening(emitter: Emitter, op: Standardize, x: Tensor) -> tuple[Standardize, Tensor]:
    """PyTorch flattens each group of a group norm, which hides the channel axis from layout conversion."""
    source = x
    while op.axes == tuple(range(2, x.type.rank)) and (node := emitter.builder.producers.get(source)):
        if not isinstance(node.op, Reshape):
            break
        source = node.inputs[0]
        if x.type.rank <= source.type.rank <= 5 and source.shape[0] == x.shape[0] and source.shape[1] % x.shape[1] == 0:
            grouped = (*x.shape[:2], source.shape[1] // x.shape[1], *source.shape[2:])
            return replace(op, axes=tuple(range(2, len(grouped)))), emitter.reshape(source, grouped)
    return op, x


@folds(Softmax)
def softmax(emitter: Emitter, op: Softmax, x: Real) -> Real:
    def in_integers(target: Target) -> Tensor | None:
        exact = replace(
            op, dtype=target.dtype, scale=target.scale, zero_point=target.zero_point, rounding=Rounding.EVEN
        )
        fits = x.narrow and x.narrow.type.dtype in BYTES and accepts(exact, x.narrow)
        return emitter.add(exact, x.narrow) if fits and x.narrow else None

    def in_float() -> Tensor:
        if finely := in_integers(_FINE_PROBABILITY):
            return emitter.add(Dequantize(), finely)
        return emitter.add(op, x.floats)

    return Real(emitter, x.shape, in_float, in_integers)
