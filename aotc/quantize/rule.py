"""The table of what each float operator becomes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from aotc.ir import DType, Op, Tensor
from aotc.quantize.reals import Emitter, Real

Operand = Real | Tensor  # floats, or anything else
Rule = Callable[..., Operand | Sequence[Operand]]
_Rule = TypeVar("_Rule", bound=Rule)
_rules: dict[type[Op], Rule] = {}


def folds(*kinds: type[Op]) -> Callable[[_Rule], _Rule]:
    """Registers `rule(emitter, op, *operands)` for nodes that read or give floats, and not for subclasses."""

    def register(rule: _Rule) -> _Rule:
        _rules.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def rule_for(op: Op) -> Rule:
    return _rules.get(type(op), as_it_is)


def as_it_is(emitter: Emitter, op: Op, *operands: Operand) -> list[Operand]:
    results = emitter.add_node(op, *(each.floats if isinstance(each, Real) else each for each in operands))
    return [operand_of(emitter, each) for each in results]


def operand_of(emitter: Emitter, x: Tensor) -> Operand:
    return Real.of_floats(emitter, x) if x.type.dtype is DType.FLOAT32 else x
