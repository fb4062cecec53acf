"""Layout conversion: gives each operator its desired layout, and leaves as few transposed bytes as it can."""

from aotc.passes.layout.conversion import convert_layout
from aotc.passes.layout.edges import fuse_edge_transposes
from aotc.passes.layout.explanation import explain_layout

__all__ = ["convert_layout", "explain_layout", "fuse_edge_transposes"]
