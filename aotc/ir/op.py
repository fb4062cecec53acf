"""The interface of an operator. Its definitions live in `aotc.ops`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, ClassVar, TypeVar

from aotc.errors import InputError
from aotc.ir.rows import RowSpans
from aotc.ir.types import Array, Range, TensorType

Permutation = tuple[int, ...]
_Predicate = TypeVar("_Predicate", bound=Callable[..., bool])
_operators: dict[str, type["Op"]] = {}


class InvalidOperandsError(InputError):
    """An operator was given operands or attributes that one of its restrictions rules out."""


def requires(sentence: str) -> Callable[[_Predicate], _Predicate]:
    """Marks a method over the operand types as a restriction. The sentence is its error and its documentation."""

    def mark(predicate: _Predicate) -> _Predicate:
        vars(predicate)["sentence"] = sentence
        return predicate

    return mark


def operators() -> Mapping[str, type["Op"]]:
    """Every operator defined so far, by name. A built-in one whose name a plugin took is `aotc.NAME`."""
    return _operators


def registered_name(kind: type["Op"]) -> str:
    """The name by which `operators` knows it."""
    return qualified if _operators.get(qualified := f"aotc.{kind.name}") is kind else kind.name


@dataclass(frozen=True)
class Relayout:
    """`op`, given inputs transposed by `inputs`, gives the old outputs transposed by `outputs`.

    A permutation is as in `numpy.transpose`; None leaves that tensor as it is. An input of lower rank than its
    permutation first gains leading axes of length 1, as in broadcasting.
    """

    op: "Op"
    inputs: tuple[Permutation | None, ...]
    outputs: tuple[Permutation | None, ...]


@dataclass(frozen=True, kw_only=True)
class Op:
    """An operator: a frozen dataclass whose fields are its attributes and whose docstring is its documentation.

    Setting `name` registers a subclass. Its methods take one argument for each operand, named as in `infer`.
    """

    name: ClassVar[str]
    # Whether each output element depends only on the operands' elements at its own position, after broadcasting.
    elementwise: ClassVar[bool] = False
    # Whether it reads quantized operands as the real numbers that they stand for, so that uint8 can become int8.
    means_real_numbers: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if (namesake := _operators.get(cls.name)) and namesake.__module__.startswith("aotc."):
                _operators[f"aotc.{cls.name}"] = namesake
            _operators[cls.name] = cls

    def infer(self, *operands: Any, **_: Any) -> TensorType | tuple[TensorType, ...]:
        """The output type, from operand types that meet the restrictions."""
        raise NotImplementedError

    def evaluate(self, *operands: Any, **_: Any) -> Array | tuple[Array, ...]:
        """The numpy reference, on `Value`s. The result is then cast to the output type, wrapping around."""
        raise NotImplementedError

    def rows_needed(self, *operands: Any, **_: Any) -> tuple[RowSpans, ...] | None:
        """From operand types, the rows of each operand that each output row reads; None takes whole tensors."""
        return None

    def value_range(self, *operands: Any, **_: Any) -> Range | None:
        """From operand `Range`s, bounds on the output; None if its type is all that is known."""
        return None

    def relayout(self, *arguments: Any, **_: Any) -> Relayout | None:
        """From a permutation and the operand types, the form of this operator whose first operand is so transposed.

        None if there is no such form.
        """
        return None

    def multiplications(self, *operands: Any, **_: Any) -> int:
        """From operand types, the multiply-accumulates that the plain algorithm takes."""
        return 0

    @classmethod
    def signature(cls) -> inspect.Signature:
        """The operands, as the parameters of `infer`."""
        return _signature(cls.infer)

    @classmethod
    def restrictions(cls) -> Mapping[str, Callable[..., bool]]:
        """Each restriction's sentence and predicate, base classes first. Each may rely on those before it."""
        return _restrictions(cls.__mro__)

    def output_types(self, *operands: TensorType) -> tuple[TensorType, ...]:
        """Checks the restrictions, then infers."""
        if (known := self._known_types.get(operands)) is None:
            known = self._known_types[operands] = self._checked_types(operands)
        return known

    def output_type(self, *operands: TensorType) -> TensorType:
        (only,) = self.output_types(*operands)
        return only

    @cached_property
    def _known_types(self) -> dict[tuple[TensorType, ...], tuple[TensorType, ...]]:
        """Every pass, every rule and every kernel asks again."""
        return {}

    def _checked_types(self, operands: tuple[TensorType, ...]) -> tuple[TensorType, ...]:
        try:
            self.signature().bind(*operands)
        except TypeError:
            names = ", ".join(self.signature().parameters)
            raise InvalidOperandsError(f"{self.name} takes ({names}), not {len(operands)} operands.") from None
        for sentence, holds in self.restrictions().items():
            if not holds(self, *operands):
                raise InvalidOperandsError(f"{self.name} of {', '.join(map(str, operands))} breaks a rule: {sentence}")
        inferred = self.infer(*operands)
        return inferred if isinstance(inferred, tuple) else (inferred,)


@cache
def _signature(method: Callable[..., object]) -> inspect.Signature:
    return inspect.Signature(list(inspect.signature(method).parameters.values())[1:])


@cache
def _restrictions(classes: tuple[type, ...]) -> dict[str, Callable[..., bool]]:
    members = {name: member for base in reversed(classes) for name, member in vars(base).items()}
    return {member.sentence: member for member in members.values() if hasattr(member, "sentence")}
