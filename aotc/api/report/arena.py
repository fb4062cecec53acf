"""The arena over time, as rectangles: steps run across, and addresses up."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from aotc.emit_c.program import Program
from aotc.plan.records import Ints
from aotc.plan.timeline import Timeline

_LEAST_WIDTH = 900  # in pixels, as are all positions across
_WIDTH_PER_LAYER = 10


@dataclass(frozen=True)
class Tenant:
    """A tensor or a scratch area."""

    title: str
    is_scratch: bool
    outline: str  # an SVG path


@dataclass(frozen=True)
class ArenaPicture:
    width: int
    height: int  # in bytes
    tenants: list[Tenant]
    peak_x: float
    peak_layer: str
    live_bytes: int


def arena_picture(program: Program) -> ArenaPicture:
    problem, plan = program.lowered.problem, program.plan.joined()
    timeline, span = Timeline(problem, plan.steps), range(len(problem.layers))
    width = max(_LEAST_WIDTH, _WIDTH_PER_LAYER * len(problem.layers))
    # Every layer gets the same share of the width, however many rows it has.
    shares = np.zeros(timeline.length)
    for ticks in timeline.ticks.values():
        shares[ticks] = width / len(timeline.ticks) / len(ticks)
    edges = np.append(0, shares.cumsum()).round(1) if plan.steps else np.array([0, width])

    def outline(offsets: Ints, nbytes: int, births: Ints, deaths: Ints) -> str:
        lefts, rights = edges[births].tolist(), edges[np.maximum(deaths, births) + 1].tolist()
        return "".join(_rectangles(offsets.tolist(), nbytes, lefts, rights))

    tenants = []
    for buffer in problem.buffers:
        lifetimes = timeline.births(buffer, span), timeline.deaths(buffer, span)
        title = f"{buffer.name}: {buffer.rows} row(s) of {buffer.row_bytes:,} bytes"
        tenants.append(Tenant(title, False, outline(plan.row_offsets[buffer], buffer.row_bytes, *lifetimes)))
    for index, offset in plan.scratch_offsets.items():
        layer, (births, deaths) = problem.layers[index], timeline.scratch(index)
        title = f"scratch of {layer.name}: {layer.scratch_bytes:,} bytes"
        tenants.append(Tenant(title, True, outline(np.full(len(births), offset), layer.scratch_bytes, births, deaths)))
    peak_layer = ", ".join(program.origins(plan.steps[plan.busiest_step])) if plan.steps else ""
    peak_x = float(edges[plan.peak_tick : plan.peak_tick + 2].mean())
    return ArenaPicture(width, plan.arena_bytes, tenants, peak_x, peak_layer, plan.live_bytes)


def _rectangles(offsets: list[int], nbytes: int, lefts: list[float], rights: list[float]) -> Iterator[str]:
    """Rows that come and go within the same pixels are drawn once, and as one where they touch."""
    rows = sorted(set(zip(lefts, rights, offsets, strict=True)))
    for (left, right, _), run in groupby(enumerate(rows), lambda each: (*each[1][:2], each[1][2] - each[0] * nbytes)):
        touching = [offset for _, (_, _, offset) in run]
        yield f"M{left:g} {-touching[0]}H{right:g}v{-nbytes * len(touching)}H{left:g}z"
