"""Recurrent cells. They are integer operators if their shares and their state come in their fixed point."""

from dataclasses import replace

from aotc.ir import DType, Tensor
from aotc.ops.cells import ACTIVATION_SCALE, GruCell, LstmCell
from aotc.ops.conversion import Dequantize
from aotc.quantize.reals import Emitter, Real, Target, accepts
from aotc.quantize.rule import Operand, as_it_is, folds

_FINE_HIDDEN = Target(DType.INT16, ACTIVATION_SCALE)


@folds(GruCell)
def gru_cell(emitter: Emitter, op: GruCell, *operands: Real) -> list[Operand]:
    stored = [each.narrow for each in operands if each.narrow]
    if len(stored) < len(operands) or not accepts(op, *stored):
        return as_it_is(emitter, op, *operands)
    return [Real.of_stored(emitter, emitter.add(op, *stored))]


@folds(LstmCell)
def lstm_cell(emitter: Emitter, op: LstmCell, *operands: Real) -> list[Operand]:
    """One node gives both results, so the first quantize that follows decides how it stores the hidden state."""
    stored, results = [each.narrow for each in operands if each.narrow], list[Tensor]()

    def giving(target: Target) -> LstmCell:
        clip = None if op.clip is None else int(min(op.clip / stored[2].type.scale, DType.INT16.limits[1]))
        return replace(op, scale=target.scale, zero_point=target.zero_point, dtype=target.dtype, clip=clip)

    def result(index: int, hidden: Target = _FINE_HIDDEN) -> Tensor:
        if not results:
            results.extend(
                emitter.add_node(giving(hidden if accepts(giving(hidden), *stored) else _FINE_HIDDEN), *stored)
            )
        return results[index]

    def real(index: int) -> Real:
        def in_integers(target: Target) -> Tensor:
            return emitter.requantize(result(index, _FINE_HIDDEN if index else target), target)

        return Real(emitter, operands[2].shape, lambda: emitter.add(Dequantize(), result(index)), in_integers)

    if len(stored) < len(operands) or not accepts(giving(_FINE_HIDDEN), *stored):
        return as_it_is(emitter, op, *operands)
    return [real(0), real(1)]
