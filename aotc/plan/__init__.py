"""The order in which rows are computed, and where each byte lives. Works on plain records of sizes, leads and costs."""

from aotc.plan.checker import InvalidPlanError, check_plan
from aotc.plan.planner import Estimate, Planner
from aotc.plan.records import (
    ARENA_ALIGNMENT,
    SHORT_ROWS,
    TABLE_PERIODS,
    Access,
    Address,
    Arena,
    Buffer,
    FastRam,
    Layer,
    Plan,
    Problem,
    Step,
)
from aotc.plan.stalls import Footprint, Route, Visit, Waits

__all__ = [
    "ARENA_ALIGNMENT",
    "SHORT_ROWS",
    "TABLE_PERIODS",
    "Access",
    "Address",
    "Arena",
    "Buffer",
    "Estimate",
    "FastRam",
    "Footprint",
    "InvalidPlanError",
    "Layer",
    "Plan",
    "Planner",
    "Problem",
    "Route",
    "Step",
    "Visit",
    "Waits",
    "check_plan",
]
