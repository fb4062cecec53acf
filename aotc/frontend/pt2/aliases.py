"""Which tensors share their elements. A program that is not decomposed writes in place, and through views."""

import itertools

from aotc.frontend.limits import check_count
from aotc.frontend.pt2.program import Call, Program
from aotc.frontend.pt2.schema import TensorMeta

_VIEWS = frozenset(
    """_unsafe_view alias chunk detach dropout expand expand_as feature_dropout moveaxis movedim narrow numpy_T mT
    permute select slice split split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten
    unfold unsqueeze view view_as imag real view_as_real""".split()  # noqa: SIM905
)
_VIEWS_IF_POSSIBLE = ("reshape", "reshape_as", "flatten", "ravel")
_ITSELF_IF_POSSIBLE = ("contiguous", "to", "type_as")
_DEEPEST = 64


class Aliases:
    def __init__(self, program: Program) -> None:
        self.written: set[str] = set()  # the owners of the elements that some call writes to
        self._owners: dict[str, str] = {}
        self._views: dict[str, tuple[Call, str] | None] = {}  # the call that makes each view, and which result it is
        for call in program.calls:
            if call.subject is None or not (call.is_in_place or _is_view(program, call)):
                continue
            for name in call.results:
                self._views[name] = self._views.get(call.subject) if writes(call) else (call, name)
                self._owners[name] = self.owner(call.subject)
            if writes(call):
                self.written.add(self.owner(call.subject))

    def steps_to(self, name: str) -> list[tuple[Call, str]]:
        """The calls that lead from its owner to a view, each with the result that the next takes."""
        steps: list[tuple[Call, str]] = []
        while step := self._views.get(name):
            check_count("views of views that it writes to", len(steps), _DEEPEST)
            steps.append(step)
            name = step[0].subject or ""
        return steps[::-1]

    def owner(self, name: str) -> str:
        return self._owners.get(name, name)


def writes(call: Call) -> bool:
    """`squeeze_` and the like change only how their subject is seen."""
    return call.is_in_place and call.operator.removesuffix("_") not in _VIEWS


def _is_view(program: Program, call: Call) -> bool:
    before, after = (program.types.get(name or "") for name in (call.subject, next(iter(call.results), None)))
    if before and after and call.operator in _VIEWS_IF_POSSIBLE:
        return _is_contiguous(before) or not _is_contiguous(after)
    if before and after and call.operator in _ITSELF_IF_POSSIBLE:
        return (before.dtype, before.strides) == (after.dtype, after.strides) and not call.arguments.get("copy")
    return call.operator in _VIEWS


def _is_contiguous(meta: TensorMeta) -> bool:
    axes = [(size.example or 1, stride.example or 0) for size, stride in zip(meta.sizes, meta.strides, strict=False)]
    long_axes = [*((size, stride) for size, stride in axes if size > 1), (1, 1)]
    return all(outer == size * stride for (_, outer), (size, stride) in itertools.pairwise(long_axes))
