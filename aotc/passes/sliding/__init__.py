"""Sliding windows: a run computes only the rows that the last run did not."""

from aotc.passes.sliding.demand import Demand, Reuse
from aotc.passes.sliding.histories import expand_slides, find_slides
from aotc.passes.sliding.motion import Motions
from aotc.passes.sliding.reuse import reuse_rows

__all__ = ["Demand", "Motions", "Reuse", "expand_slides", "find_slides", "reuse_rows"]
