"""Changes to a model's interface: its edges' layouts and types, and its state. These alone change its meaning."""

from aotc.passes.boundary.adaptation import Wishes, adapt_boundary
from aotc.passes.boundary.chaining import chain
from aotc.passes.boundary.hopping import slide_input
from aotc.passes.boundary.pixels import take_frames
from aotc.passes.boundary.tying import tie_states

__all__ = ["Wishes", "adapt_boundary", "chain", "slide_input", "take_frames", "tie_states"]
