"""How far a device's outputs are from those that the user's data holds, such as a framework's."""

import math
from dataclasses import dataclass

import numpy as np

from aotc.data import Cases
from aotc.ir import Array, Graph, Shape, TensorType, squeezed


@dataclass(frozen=True)
class Distance:
    key: str  # of the array in the data
    output: str
    values: int
    differing: int
    greatest: float
    is_in_steps: bool  # of a quantized output

    def __str__(self) -> str:
        subject = f"Against the data's {self.key!r}"
        if not self.differing:
            return f"{subject}: all {self.values:,} values are equal."
        steps = " step(s)" * self.is_in_steps
        return f"{subject}: {self.differing:,} of {self.values:,} values differ, by up to {self.greatest:.6g}{steps}."


class Comparison:
    """With the arrays that are named `out0`, `out1`... or after an output. Those of another shape get a note."""

    def __init__(self, graph: Graph, cases: Cases) -> None:
        self.notes: list[str] = []
        self._expected: dict[int, tuple[str, str, TensorType, Array]] = {}
        self._gaps: dict[int, list[tuple[int, float]]] = {}
        for index, (name, tensor) in enumerate(graph.outputs.items()):
            key = next((key for key in (f"out{index}", name) if key in cases.spare), None)
            if key is None:
                continue
            array = cases.spare[key]
            if array.dtype.kind in "biuf" and _holds(array.shape, tensor.shape, len(cases)):
                self._expected[index] = key, name, tensor.type, array.reshape(-1, *tensor.shape)
            elif key != name or cases.labels is None:
                self.notes.append(
                    f"The data's {key!r} was not compared: it is {array.dtype}{list(array.shape)}, and the output "
                    f"{name!r} is {tensor.type} in each case."
                )

    def add(self, case: int, outputs: list[Array]) -> None:
        for index, (_, _, type, expected) in self._expected.items():
            gaps = _gaps(outputs[index], expected[case, ...], type)
            self._gaps.setdefault(index, []).append((int(np.count_nonzero(gaps)), float(gaps.max())))

    def distances(self) -> tuple[Distance, ...]:
        found = []
        for index, by_case in self._gaps.items():
            (key, name, type, _), (counts, gaps) = self._expected[index], zip(*by_case, strict=True)
            found.append(Distance(key, name, len(counts) * type.elements, sum(counts), max(gaps), bool(type.quant)))
        return tuple(found)


def _holds(shape: Shape, output: Shape, count: int) -> bool:
    """As with inputs, axes of length 1 may be left out, and a case may be flat."""
    return squeezed(shape) in (squeezed((count, *output)), squeezed((count, math.prod(output))))


def _gaps(got: Array, expected: Array, type: TensorType) -> Array:
    """Floats are real values, which count as the nearest step of a quantized output."""
    wanted = expected.astype(np.float64)
    with np.errstate(all="ignore"):
        if type.quant and expected.dtype.kind == "f":
            wanted = np.rint(wanted / type.scales) + type.zero_points
        is_equal = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        return np.where(is_equal, 0, np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf))
