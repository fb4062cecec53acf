"""Holding a model to the limits while it is read, for formats in which a few bytes can ask for a great many."""

from aotc.frontend.limits import MAX_COMPUTED_ELEMENTS, MAX_FILE_BYTES, MAX_RECORDS, check_count
from aotc.ir import GraphBuilder, Node

MAX_COMPUTED_BYTES = 4 * MAX_FILE_BYTES  # of all the constants that are worked out, and not stored


class BudgetedBuilder(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self._computed_bytes = 0

    def append(self, node: Node) -> Node:
        check_count("operations", len(self.nodes) + 1, MAX_RECORDS)
        return super().append(node)

    def allow_constant(self, elements: int, element_bytes: int, source_elements: int = 0) -> None:
        """To be called before it is made. It may always be as large as a constant that it is made from."""
        check_count("elements in a constant that it computes", elements, max(MAX_COMPUTED_ELEMENTS, source_elements))
        self._computed_bytes += elements * element_bytes
        check_count("bytes of constants to compute", self._computed_bytes, MAX_COMPUTED_BYTES)
