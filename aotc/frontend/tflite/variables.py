"""TFLite's mutable variables, recast as the IR's states: a value at the start of a run, and one at its end."""

from collections.abc import Hashable

import numpy as np

from aotc.ir import Array, State, Tensor, TensorType


class Variables:
    """A variable's key is its stored tensor, or for a resource variable its name."""

    def __init__(self) -> None:
        self.resource_names: dict[Hashable, str] = {}  # by the stored tensor that is its handle
        self.initial: dict[Hashable, Array] = {}
        self._at_start: dict[Hashable, Tensor] = {}
        self._latest: dict[Hashable, Tensor] = {}

    def read(self, key: Hashable, name: str, type: TensorType) -> Tensor:
        if key not in self._latest:
            self._at_start[key] = self._latest[key] = Tensor(name, type)
        return self._latest[key]

    def write(self, key: Hashable, value: Tensor) -> None:
        self._latest[key] = value

    def type(self, key: Hashable) -> TensorType | None:
        """None until it is read."""
        return self._at_start[key].type if key in self._at_start else None

    def states(self) -> list[State]:
        """Those that are read before they are written. Without an initial value, they start at zero."""
        return [
            State(tensor, self._latest[key], self.initial.get(key, _zeros(tensor.type)))
            for key, tensor in self._at_start.items()
        ]


def _zeros(type: TensorType) -> Array:
    return np.broadcast_to(type.zero_points.astype(type.dtype.numpy), type.shape)
