from dataclasses import replace

import numpy as np
import pytest

from aotc.plan import Access, Buffer, InvalidPlanError, Layer, Planner, Problem, Step, check_plan

ROWS, ROW_BYTES = 32, 64


def window(buffer, halo):
    rows = np.arange(ROWS)
    return Access(buffer, np.maximum(rows - halo, 0), np.minimum(rows + halo + 1, ROWS))


def layer(name, inputs, output, halo=1, **fields):
    reads = tuple(window(each, halo) for each in inputs)
    return Layer(name, ROWS, reads, (window(output, 0),), lambda rows: 10_000 * rows, **fields)


def chain(widths, **fields):
    last = len(widths) - 1
    buffers = [
        Buffer(f"t{i}", ROWS, width, is_contiguous=i in (0, last), is_given=i == 0, is_kept=i == last)
        for i, width in enumerate(widths)
    ]
    return Problem(buffers, [layer(f"l{i}", [buffers[i]], buffers[i + 1], **fields) for i in range(last)])


def test_without_a_lead_input_and_output_are_apart():
    assert Planner(chain([ROW_BYTES] * 2)).fastest().arena_bytes == 2 * ROWS * ROW_BYTES


@pytest.mark.parametrize("lead", [0, 3])
def test_an_output_follows_its_dying_input_by_the_lead(lead):
    plan = Planner(chain([ROW_BYTES] * 2, lead=lead)).fastest()
    assert plan.arena_bytes == (ROWS + 2 + lead) * ROW_BYTES
    assert len(plan.steps) == 1


def test_an_elementwise_layer_runs_in_place_unless_its_input_is_kept():
    def arena(is_kept):
        x = Buffer("x", ROWS, ROW_BYTES, is_contiguous=True, is_given=True, is_kept=is_kept)
        y = Buffer("y", ROWS, ROW_BYTES, is_contiguous=True, is_kept=True)
        return Planner(Problem([x, y], [layer("l", [x], y, halo=0, lead=0, in_place=(x,))])).fastest().arena_bytes

    assert (arena(False), arena(True)) == (ROWS * ROW_BYTES, 2 * ROWS * ROW_BYTES)


def test_wide_inner_tensors_exist_only_three_rows_at_a_time():
    plan = Planner(chain([4, 1024, 1024, 1024, 4])).smallest()
    assert plan.arena_bytes <= 8 * 1024 + 2 * ROWS * 4
    assert sum(step.end - step.first for step in plan.steps) == 4 * ROWS  # nothing is computed twice


def test_a_residual_row_waits_only_for_its_slowest_reader():
    x = Buffer("x", ROWS, 4, is_contiguous=True, is_given=True)
    a, b, c, d = (Buffer(name, ROWS, 1024) for name in "abcd")
    y = Buffer("y", ROWS, 4, is_contiguous=True, is_kept=True)
    layers = [
        layer("a", [x], a),
        layer("b", [a], b),
        layer("c", [b], c),
        layer("sum", [a, c], d, 0),
        layer("y", [d], y, 0),
    ]
    assert Planner(Problem([x, a, b, c, d, y], layers)).smallest().arena_bytes < 8 * 1024


def test_a_row_that_nothing_reads_keeps_its_place_until_its_band_ends():
    """A tile of several pixels may write it after the rows that follow it."""
    x, wide = Buffer("x", ROWS, 4, is_contiguous=True, is_given=True), Buffer("wide", ROWS, 1024)
    y, kept = Buffer("y", ROWS // 8, 4, is_contiguous=True, is_kept=True), np.arange(ROWS // 8)
    reads, writes = Access(wide, 8 * kept + 7, 8 * kept + 8), Access(y, kept, kept + 1)
    problem = Problem([x, wide, y], [layer("a", [x], wide, lead=0), Layer("b", y.rows, (reads,), (writes,), float)])
    plan = Planner(problem).fastest()
    assert plan.steps[0] == Step(0, 0, ROWS) and len(set(plan.row_offsets[wide].tolist())) == ROWS
    plan.row_offsets[wide][6] = plan.row_offsets[wide][7]
    with pytest.raises(InvalidPlanError, match="row 6 of wide is overwritten"):
        check_plan(problem, plan)


def test_more_room_is_never_slower_and_every_plan_fits():
    planner = Planner(chain([4, 256, 512, 256, 4], scratch_bytes=40))
    limits = np.linspace(planner.smallest().arena_bytes, planner.fastest().arena_bytes, 6).astype(int).tolist()
    plans = [planner.fastest_within(limit) for limit in limits]
    assert all(plan.arena_bytes <= limit for plan, limit in zip(plans, limits, strict=True))
    assert [plan.cycles for plan in plans] == sorted((plan.cycles for plan in plans), reverse=True)
    assert plans[-1].cycles == planner.fastest().cycles < plans[0].cycles


def test_planning_is_deterministic():
    def offsets():
        return [each.tolist() for each in Planner(chain([12, 300, 700, 100, 8])).balanced().row_offsets.values()]

    assert offsets() == offsets()


class TestChecker:
    problem = chain([4, 256, 256, 4], scratch_bytes=16)
    plan = Planner(problem).smallest()

    def moved(self, buffer, row, offset):
        offsets = self.plan.row_offsets[buffer].copy()
        offsets[row] = offset
        return replace(self.plan, row_offsets={**self.plan.row_offsets, buffer: offsets})

    def rejects(self, plan, message, problem=None):
        with pytest.raises(InvalidPlanError, match=message):
            check_plan(problem or self.problem, plan)

    def test_a_row_that_touches_a_live_one_by_a_word(self):
        buffer = self.problem.buffers[1]
        neighbour = int(self.plan.row_offsets[buffer][9])
        offset = neighbour + 252 if neighbour < 256 else neighbour - 252
        self.rejects(self.moved(buffer, 10, offset), "overwritten while it is live")

    def test_scratch_on_a_live_row(self):
        offsets = {**self.plan.scratch_offsets, 1: int(self.plan.row_offsets[self.problem.buffers[1]][5]) // 8 * 8}
        self.rejects(replace(self.plan, scratch_offsets=offsets), "overwritten while it is live")

    def test_a_row_outside_the_arena(self):
        self.rejects(replace(self.plan, arena_bytes=self.plan.arena_bytes - 8), "outside the arena")

    def test_a_misaligned_row(self):
        self.rejects(self.moved(self.problem.buffers[1], 3, 2), "misaligned")

    def test_an_input_with_a_gap(self):
        buffer = self.problem.buffers[0]
        self.rejects(self.moved(buffer, 1, self.plan.row_offsets[buffer][0]), "not contiguous")

    def test_a_reader_before_its_writer(self):
        self.rejects(replace(self.plan, steps=[Step(index, 0, ROWS) for index in (1, 0, 2)]), "before it is written")

    def test_a_missing_step(self):
        self.rejects(replace(self.plan, steps=self.plan.steps[:-1]), "never computed")

    def test_an_overlap_that_the_kernel_s_lead_does_not_allow(self):
        problem = chain([ROW_BYTES] * 2, lead=0)
        hastier = Problem(problem.buffers, [replace(problem.layers[0], lead=1)])
        self.rejects(Planner(problem).fastest(), "overwritten while it is live", hastier)
