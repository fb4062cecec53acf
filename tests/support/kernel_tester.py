"""Holds kernels to the whole contract, many cases in one image.

Each case runs in random bands. Its rows are scattered at the least alignment allowed, each with guard bytes behind it,
and an output row takes the place of an input row as early as the kernel's lead and `in_place` permit. Results
equal the reference bit for bit, or for float sums lie within the bound on their rounding error.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from aotc.emit_c.program import Program
from aotc.emit_c.source import Emitter, Settings
from aotc.ir import DType, GraphBuilder, TensorType, Value, row_count
from aotc.kernels.code import Call, Struct, define
from aotc.kernels.contract import Job, Kernel
from aotc.kernels.lowered import Lowered
from aotc.kernels.rows import row_bytes
from aotc.kernels.selection import Choice, applicable, describe
from aotc.kernels.views import Views
from aotc.ops.elementwise import Elementwise
from aotc.ops.ranges import Ranges
from aotc.ops.reference import Reference
from aotc.ops.tolerance import allowed_results, is_exact
from aotc.passes.fusion import fuse_tails
from aotc.plan import Plan, Step
from aotc.plan.timeline import Timeline
from aotc.targets.cores import find_target
from tests.support.graphs import pick
from tests.support.running import SANITIZERS, assert_emitted_equals_reference

GUARD_BYTES = 16


def job_of(graph):
    """The job of a graph that fuses into one node."""
    (node,) = fuse_tails(graph).nodes
    return Job(node, Ranges())


def check_kernels(factories, target, graphs, cases_per_kernel=10, seed=0, **batch_options):
    """Tests each factory on the first `cases_per_kernel` one-layer graphs that it accepts. It must accept one.

    Returns the kernels that ran, for asserting that both sides of a guard did. Other keywords go to `run_batch`.
    """
    rng, jobs, cases = np.random.default_rng(seed), [job_of(graph) for graph in graphs], []
    for factory in factories:
        accepted = (index for index, job in enumerate(jobs) if any(applicable([factory], job)))
        chosen = [index for index, _ in zip(accepted, range(cases_per_kernel), strict=False)]
        assert chosen, f"{factory} accepts none of the graphs"
        cases += [(factory, jobs[index].node, f"graph {index}") for index in chosen]
    lowered, kernels = _lower(cases)
    emitter = Emitter(Program(lowered, _hostile_plan(lowered, rng)), Settings("net", find_target(target)))
    if target == "host":
        batch_options.setdefault("cflags", SANITIZERS)
    elif all(kernel.isa for kernel in kernels):  # the tiles are the same at any level, and their drivers build sooner
        batch_options.setdefault("cflags", "-O1")
    batch_options.setdefault("metered", target.startswith("rv32"))  # only the meter sees their misaligned accesses
    expect = partial(_expected, lowered.graph)
    result = assert_emitted_equals_reference(emitter, lowered.graph, seed=seed, expect=expect, **batch_options)
    assert not (target.startswith("rv32") and result.profile and result.profile.misaligned), "misaligned accesses"
    return kernels


def _expected(graph, inputs):
    values = dict(Reference(graph).trace(inputs))
    for node in graph.nodes:
        if not is_exact(node):
            operands = [x.value if x.is_constant else Value(x.type, values[x]) for x in node.inputs]
            values |= zip(node.outputs, allowed_results(node.op, operands), strict=True)
    return [values[graph.producers[x].inputs[0]] for x in graph.outputs.values()]


@dataclass(frozen=True, kw_only=True)
class _Copy(Elementwise):
    def infer(self, x):
        return x

    def evaluate(self, x):
        return x.data


_Copy.name = "copy"  # set afterwards, so that it is not registered as an operator


@dataclass(frozen=True, kw_only=True, eq=False)
class CopyParams(Struct):
    row_bytes: int


class _CopyKernel(Kernel):
    def cycles(self, rows):
        return rows

    def emit(self):
        function = define(Path(__file__).with_name("copy_rows.c.j2"), "aotc_test_copy", Params=CopyParams)
        return Call(function, CopyParams(row_bytes=row_bytes(self.job.node.output)))


def _lower(cases):
    """Copies stand on both sides of each case, since a model's own inputs and outputs must be contiguous."""
    builder, outputs, kernels = GraphBuilder(), {}, {}
    rows = sum(
        row_count(each.shape) for _, node, _ in cases for each in (*node.inputs, *node.outputs) if each.data is None
    )
    guard_type = TensorType((rows + len(cases), GUARD_BYTES), DType.INT8)
    guards = builder.add(_Copy(), builder.input("guards", guard_type))
    for factory, node, label in cases:
        inputs = [
            each if each.is_constant else builder.add(_Copy(), builder.input(f"in{len(builder.inputs)}", each.type))
            for each in node.inputs
        ]
        tested = builder.add_node(node.op, inputs)
        kernels[tested] = factory(Job(tested, Ranges()))
        for tensor in tested.outputs:
            outputs[f"{len(outputs)}: {kernels[tested].name} on {label}, {describe(node)}"] = builder.add(
                _Copy(), tensor
            )
    graph = builder.finish(outputs | {"guard bytes (a write past a row or scratch)": builder.add(_Copy(), guards)})
    chosen = [kernels.get(node) or _CopyKernel(Job(node, Ranges())) for node in graph.nodes]
    views = Views(GraphBuilder().finish({}))
    return Lowered(graph, views, [Choice(kernel, kernel) for kernel in chosen], keeps_inputs=False), list(
        kernels.values()
    )


def _hostile_plan(lowered, rng):
    problem, steps = lowered.problem, []
    tested = [index for index, task in enumerate(lowered.tasks) if not isinstance(task.best, _CopyKernel)]
    for index, layer in enumerate(problem.layers):
        first, tallest = 0, pick(rng, 1, 3, 1000, 1000) if index in tested else 1000
        while first < layer.rows:
            steps.append(Step(index, first, min(first + int(rng.integers(tallest // 2, tallest)) + 1, layer.rows)))
            first = steps[-1].end
    timeline, arena = Timeline(problem, steps), _Arena()
    offsets, scratch = {}, {}
    for index in tested:
        offsets |= _scatter(problem, timeline, index, arena, rng)
        if nbytes := problem.layers[index].scratch_bytes:
            scratch[index] = arena.guarded(nbytes)
    guards = problem.layers[0].writes[0].buffer
    while len(arena.guards) < guards.rows:
        arena.guarded(0)
    offsets[guards] = np.array(arena.guards)
    for buffer in problem.buffers:
        if buffer not in offsets:
            offsets[buffer] = arena.take(buffer.nbytes) + buffer.row_bytes * np.arange(buffer.rows)
    return Plan(steps, offsets, scratch, arena.take(0), live_bytes=0, busiest_step=0, cycles=0)


class _Arena:
    def __init__(self):
        self.end, self.guards = 0, []

    def take(self, nbytes):
        start = self.end + -self.end % 8
        self.end = start + nbytes
        return start

    def guarded(self, nbytes):
        start = self.take(nbytes + GUARD_BYTES)
        self.guards.append(start + nbytes)
        return start


def _scatter(problem, timeline, index, arena, rng):
    """Rows end where equal slots do, and each takes the slot that was freed last."""
    layer, span = problem.layers[index], range(len(problem.layers))
    buffers = list(dict.fromkeys(access.buffer for access in (*layer.reads, *layer.writes)))
    overwritten = timeline.overwritten_input(index, span) if pick(rng, True, True, False) else None
    output, offsets = layer.writes[0].buffer, {}
    if overwritten:
        buffers.remove(output)
    for buffer in buffers:
        if buffer.is_contiguous or (buffer is overwritten and output.is_contiguous):
            offsets[buffer] = arena.guarded(buffer.nbytes) + buffer.row_bytes * np.arange(buffer.rows)
    scattered = [buffer for buffer in buffers if buffer not in offsets]
    slot_bytes = max((buffer.row_bytes + -buffer.row_bytes % 8 for buffer in scattered), default=0)
    rows, slot_deaths = [], {}
    for buffer in scattered:
        offsets[buffer] = np.zeros(buffer.rows, np.int64)
        deaths = timeline.deaths(output if buffer is overwritten else buffer, span)
        rows += [(birth, deaths[y], buffer, y) for y, birth in enumerate(timeline.births(buffer, span))]
    for birth, death, buffer, y in sorted(rows, key=lambda row: row[0]):
        free = [end for end, last_tick in slot_deaths.items() if last_tick < birth]
        end = max(free, key=slot_deaths.get) if free else arena.guarded(slot_bytes) + slot_bytes
        slot_deaths[end], offsets[buffer][y] = death, end - buffer.row_bytes
    return offsets | ({output: offsets[overwritten]} if overwritten else {})
