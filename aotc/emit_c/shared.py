"""What layers have in common is emitted once, and only in the builds that use it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Generic, TypeVar

import numpy as np

from aotc.ir import Array, DType
from aotc.kernels.code import Definition, c_type, content_key
from aotc.kernels.literals import array_lines

_T = TypeVar("_T")
CONSTANT_ALIGNMENT = 4


class Builds(Flag):
    TUNED = auto()  # for the target's own core
    PORTABLE = auto()
    ALL = TUNED | PORTABLE


@dataclass(frozen=True, eq=False)
class Constant:
    name: str
    data: Array
    key: str
    is_fetched: bool = False  # so that no code but the hook reads it

    @property
    def declarator(self) -> str:
        dtype = self.data.dtype.name
        element = c_type(DType(dtype)) if dtype in list(DType) else f"{dtype}_t"
        return f"const {element} {self.name}[{self.data.size}]"

    @property
    def alignment(self) -> int:
        return max(CONSTANT_ALIGNMENT, self.data.itemsize)

    @property
    def lines(self) -> str:
        return array_lines(self.data)


class _Pool(Generic[_T]):
    """Items in the order of their first use."""

    def __init__(self) -> None:
        self._items: dict[object, tuple[_T, Builds]] = {}

    def only_in(self, builds: Builds) -> list[_T]:
        return [item for item, users in self._items.values() if users == builds]

    def used_in(self, builds: Builds) -> list[_T]:
        return [item for item, users in self._items.values() if users & builds]

    def _intern(self, key: object, item: _T, builds: Builds) -> _T:
        known, users = self._items.get(key, (item, builds))
        self._items[key] = known, users | builds
        return known


class Constants(_Pool[Constant]):
    def __init__(self) -> None:
        super().__init__()
        self._names: set[str] = set()
        self._tuned: set[Constant] = set()
        self.tuned_bytes = 0  # so far

    def add(self, data: Array, name: str, builds: Builds, is_fetched: bool = False) -> str:
        """The name under which these contents are stored, which is an earlier one's if they are the same."""
        data = np.ascontiguousarray(data).ravel()
        while name in self._names:
            name += "x"
        key = content_key(data)
        constant = self._intern((key, is_fetched), Constant(name, data, key, is_fetched), builds)
        self._names.add(constant.name)
        if builds & Builds.TUNED and constant not in self._tuned:
            self._tuned.add(constant)
            self.tuned_bytes += data.nbytes
        return constant.name


class Definitions(_Pool[Definition]):
    def __init__(self, *replacements: Definition) -> None:
        """Each replacement stands in for the definition of its name, and must need nothing more."""
        super().__init__()
        self._replacements = {each.name: each for each in replacements}

    def add(self, definitions: Iterable[Definition], builds: Builds) -> None:
        for need in (need for each in definitions for need in each.with_needs()):
            definition = self._replacements.get(need.name, need)
            known = self._intern(definition.name, definition, builds)
            assert known.source == definition.source, f"two different definitions are named {definition.name}"
