"""Holding a model to the limits while it is read, for formats in which a few bytes can ask for a great many."""

from aotc.frontend.limits import (
    MAX_COMPUTED_ELEMENTS,
    MAX_FILE_BYTES,
    MAX_LOOP_DEPTH,
    MAX_RECORDS,
    MAX_TOTAL_ELEMENTS,
    check_count,
)
from aotc.ir import Array, GraphBuilder, Node, Op, Tensor, Value
from aotc.ops.conversion import Dequantize
from aotc.ops.reference import apply

MAX_COMPUTED_BYTES = 4 * MAX_FILE_BYTES  # of all the constants that are worked out, and not stored


class BudgetedBuilder(GraphBuilder):
    def __init__(self, outer: "BudgetedBuilder | None" = None) -> None:
        super().__init__()
        self._outermost: BudgetedBuilder = outer._outermost if outer else self
        self._depth: int = outer._depth + 1 if outer else 0
        self._computed_bytes = 0
        self._known: dict[Tensor, Array | None] = {}  # what depends only on constants; None until it is asked for

    def for_body(self) -> "BudgetedBuilder":
        """A builder for the body of a loop, under the same budget."""
        check_count("loops inside one another", self._depth + 1, MAX_LOOP_DEPTH)
        return BudgetedBuilder(self)

    def emit(self, op: Op, *inputs: Tensor, layer: str) -> tuple[Tensor, ...]:
        """Constants give constants, but for a dequantize and what follows it: `quantize` needs those integers."""
        types = [tensor.type for tensor in inputs]
        results = op.output_types(*types)
        is_known = all(tensor.is_constant or tensor in self._known for tensor in inputs)
        if is_known:
            check_count("multiplications of constants", op.multiplications(*types), MAX_TOTAL_ELEMENTS)
            for type in results:
                self.allow_constant(type.elements, type.dtype.size, max(each.elements for each in types))
        if all(tensor.is_constant for tensor in inputs) and not isinstance(op, Dequantize):
            return tuple(Tensor(inputs[0].name, v.type, v.data) for v in apply(op, *(x.value for x in inputs)))
        outputs = self.add_node(op, inputs, [layer] * len(results), [layer]).outputs
        if is_known:
            self._known.update(dict.fromkeys(outputs))
        return outputs

    def contents(self, x: Tensor) -> Array | None:
        """Its values, if they depend on no input."""
        if x in self._known and self._known[x] is None:
            node = self.producers[x]
            operands = [Value(each.type, data) for each in node.inputs if (data := self.contents(each)) is not None]
            self._known.update(zip(node.outputs, (each.data for each in apply(node.op, *operands)), strict=True))
        return self._known.get(x, x.data)

    def append(self, node: Node) -> Node:
        check_count("operations", len(self.nodes) + 1, MAX_RECORDS)
        return super().append(node)

    def allow_constant(self, elements: int, element_bytes: int, source_elements: int = 0) -> None:
        """To be called before it is made. It may always be as large as a constant that it is made from."""
        check_count("elements in a constant that it computes", elements, max(MAX_COMPUTED_ELEMENTS, source_elements))
        self._outermost._computed_bytes += elements * element_bytes
        check_count("bytes of constants to compute", self._outermost._computed_bytes, MAX_COMPUTED_BYTES)
