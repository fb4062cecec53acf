"""Changes to a model's interface: the layout and the type of its inputs and outputs. These alone change its meaning."""

from aotc.passes.boundary.adaptation import Wishes, adapt_boundary

__all__ = ["Wishes", "adapt_boundary"]
