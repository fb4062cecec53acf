"""The interface of an operator. Its definitions live in `aotc.ops`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from aotc.errors import InputError
from aotc.ir.claims import Claims
from aotc.ir.types import Array, TensorType

if TYPE_CHECKING:
    from aotc.ir.graph import Graph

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


@dataclass(frozen=True, kw_only=True)
class Op(Claims):
    """An operator: a frozen dataclass whose fields are its attributes and whose docstring is its documentation.

    Setting `name` registers a subclass. Its methods take one argument for each operand, named as in `infer`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if cls._outgrows_claims():
            for name, default in vars(Claims).items():
                if not name.startswith("_") and name not in vars(cls):
                    setattr(cls, name, default)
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

    @property
    def bodies(self) -> tuple["Graph", ...]:
        """The graphs that it runs."""
        return ()

    def multiplications(self, *operands: Any, **_: Any) -> int:
        """From operand types, the multiply-accumulates that the plain algorithm takes."""
        return 0

    def swept_elements(self, *operands: Any, **_: Any) -> int:
        """From operand types, the elements under its windows, padding and gaps included."""
        return 0

    @classmethod
    def has_layout(cls) -> bool:
        """Whether an attribute `layout` says where its channels are."""
        return "layout" in cls.__dataclass_fields__

    @classmethod
    def _outgrows_claims(cls) -> bool:
        """A family's claims bind its members. Those made for one operator, or one reference, say nothing of another."""
        references = [base for base in cls.__mro__ if "evaluate" in vars(base) and base is not Op]
        return len(references) > 1 or any("name" in vars(base) for base in cls.__mro__[1:])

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
