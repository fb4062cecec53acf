"""The numpy reference: what a graph means, and what all emitted code must equal."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from aotc.ir import Array, Graph, Op, Tensor, Value


def apply(op: Op, *operands: Value) -> tuple[Value, ...]:
    types = op.output_types(*(operand.type for operand in operands))
    with np.errstate(all="ignore"):  # overflow wraps and floats reach infinity, as they do in C
        results = op.evaluate(*operands)
        arrays = results if isinstance(results, tuple) else (results,)
        values = tuple(
            Value(type, np.asarray(data).astype(type.dtype.numpy)) for type, data in zip(types, arrays, strict=True)
        )
    assert all(value.data.shape == value.type.shape for value in values), f"{op.name} contradicts its own type rule"
    return values


class Reference:
    """Runs a graph, carrying its state from one run to the next."""

    def __init__(self, graph: Graph, compute: Callable[..., tuple[Value, ...]] = apply) -> None:
        self.graph, self._compute = graph, compute
        self.reset()

    def reset(self) -> None:
        self._state = [state.initial for state in self.graph.states]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        wanted = set(self.graph.outputs.values())
        found = {tensor: data for tensor, data in self.trace(inputs) if tensor in wanted}
        return [found[tensor] if tensor.data is None else tensor.data for tensor in self.graph.outputs.values()]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[Tensor, Array]]:
        """One run: every tensor but the constants, as it is computed."""
        live = dict(zip(self.graph.sources, [*inputs, *self._state], strict=True))
        uses_left = self.graph.uses.copy()

        def read(tensor: Tensor) -> Array:
            if tensor.data is not None:
                return tensor.data
            uses_left[tensor] -= 1
            return live[tensor] if uses_left[tensor] else live.pop(tensor)

        yield from list(live.items())
        for node in self.graph.nodes:
            results = self._compute(node.op, *(Value(tensor.type, read(tensor)) for tensor in node.inputs))
            for tensor, value in zip(node.outputs, results, strict=True):
                live[tensor] = value.data
                yield tensor, value.data
        self._state = [read(state.next) for state in self.graph.states]


def evaluate(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """One run, from the initial state."""
    return Reference(graph).run(inputs)
