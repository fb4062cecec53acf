"""Turns a graph into tasks for kernels, and each loop's body likewise."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

from aotc.errors import InputError
from aotc.ir import Graph, Node
from aotc.kernels.contract import Job, KernelFactory
from aotc.kernels.loop import LoopKernel, ports_of, step_graph
from aotc.kernels.lowered import Lowered
from aotc.kernels.matmul.scores import score_layers
from aotc.kernels.selection import Choice, Preferences, Selector
from aotc.kernels.tasks import Receive, ring_readers, with_commits
from aotc.kernels.views import Views
from aotc.ops.loop import Loop
from aotc.ops.ranges import analyse_ranges
from aotc.plan import FastRam, Waits


class Lowering:
    def __init__(
        self,
        graph: Graph,
        tuned: Sequence[KernelFactory],
        *,
        streams_input: bool = False,
        keeps_inputs: bool = False,
        waits: Waits | None = None,
        fast_ram: FastRam | None = None,
        share_bytes: int | None = None,
    ) -> None:
        if streams_input and (len(graph.inputs) != 1 or keeps_inputs):
            raise InputError("--stream-input needs a model with one input, and cannot be combined with --keep-input.")
        self._graph, self._views, self._keeps_inputs = graph, Views(graph), keeps_inputs
        self._receives = [Receive(graph.inputs[0])] if streams_input else []
        self._ranges, self._steps = analyse_ranges(graph), dict[Node, tuple[Graph, Views]]()
        runs = Counter[Node]()
        self._count_runs(self._views, 1, runs)
        by_rows = {*ring_readers(graph, self._views), *score_layers(runs)}
        edges = {self._views[x].root for x in (*graph.inputs[streams_input:], *graph.outputs.values())}
        operands = (x for node in self._views.computed_nodes for x in (*node.inputs, *node.outputs))
        contiguous = {x for x in operands if self._views[x].root in edges}
        jobs = [Job(node, self._ranges, runs=times, contiguous=contiguous) for node, times in runs.items()]

        @cache
        def selector(takes_tiles: bool) -> Selector:
            return Selector(jobs, tuned if takes_tiles else [], by_rows, waits, fast_ram, self._feeding_loops())

        self._selector = selector
        self._waits, self._fast_ram, self._share_bytes = waits, fast_ram, share_bytes
        self._lowered, self._loop = cache(self._lower_with), cache(self._loop_with)

    def lower(self, preferences: Preferences) -> Lowered:
        """Preferences that come to the same kernels get the same object."""
        preferences = preferences._replace(share_bytes=self._share_bytes or math.inf, keeps_rows=bool(self._receives))
        chosen = self._selector(preferences.takes_tiles).choose_by_node(preferences)
        return self._lowered(self._choices(self._views, chosen))

    def _lower_with(self, choices: tuple[Choice, ...]) -> Lowered:
        tasks = with_commits(choices, self._graph, self._views)
        return Lowered(
            self._graph,
            self._views,
            [*self._receives, *tasks],
            self._keeps_inputs,
            waits=self._waits,
            fast_ram=self._fast_ram,
            fetches=bool(self._share_bytes),
        )

    def _feeding_loops(self) -> set[Node]:
        """Were their code weighed against their cycles, a recurrent layer's size would depend on its steps."""
        views = self._views
        loops = ((node.op, node.inputs) for node in views.computed_nodes if type(node.op) is Loop)
        sequences = {views[x].root for loop, inputs in loops for x in loop.split_operands(inputs)[0]}
        return {node for node in views.computed_nodes if views[node.outputs[0]].root in sequences}

    def _count_runs(self, views: Views, times: int, runs: Counter[Node]) -> None:
        """Of the nodes that need kernels. Those in the bodies of loops compete for flash with all the others."""
        for node in views.computed_nodes:
            if type(node.op) is Loop:
                step = step_graph(node.op)
                self._steps[node] = step, Views(step, is_body=True)
                self._count_runs(self._steps[node][1], times * node.op.steps, runs)
            else:
                runs[node] += times

    def _choices(self, views: Views, chosen: Mapping[Node, list[Choice]]) -> tuple[Choice, ...]:
        def own(node: Node) -> list[Choice]:
            return chosen.get(node) or [self._loop(node, self._choices(self._steps[node][1], chosen))]

        return tuple(each for node in views.computed_nodes for each in own(node))

    def _loop_with(self, node: Node, choices: tuple[Choice, ...]) -> Choice:
        step, views = self._steps[node]
        ports = ports_of(step, views, choices)
        copied = tuple(each for each in step.states if ports.get(views[each.next].root) != ports[each.current])
        tasks = list(with_commits(choices, replace(step, states=copied), views))
        body = Lowered(step, views, tasks, keeps_inputs=False, ports=ports, fetches=bool(self._share_bytes))
        if 0 < sum(share.nbytes for share in body.shares.values()) <= (self._share_bytes or 0):
            body = replace(body, holds_shares=True)
        kernel = LoopKernel(Job(node, self._ranges), body)
        extra_ram_bytes = max((each.extra_ram_bytes for each in choices), default=0)
        return Choice(kernel, kernel, extra_ram_bytes, max((each.tile_ram_bytes for each in choices), default=0))
