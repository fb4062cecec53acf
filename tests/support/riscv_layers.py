"""Layers that reach both sides of the guards in the RISC-V kernels."""

from functools import cache

from aotc.kernels.addition import lone_addition
from tests.support import graphs
from tests.support.kernel_tester import job_of


@cache
def additions():
    """Two that need a wide plane, which is rare, and then ordinary ones."""
    cases = graphs.layers(3, 400, [graphs.add_layer])
    found = ((graph, lone_addition(job_of(graph))) for graph in cases)
    wide = (graph for graph, addition in found if not addition.narrow_plane and addition.wide_plane)
    return [next(wide), next(wide), *cases[:10]]
