"""A trial is a generated graph, compiled under generated options, with inputs and the outputs that they must give."""

import re
import tempfile
from collections import Counter
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np

from aotc import BudgetError, InputError, Options
from aotc.compiler.importing import read_model
from aotc.compiler.pipeline import build
from aotc.ir import DType, GraphBuilder
from aotc.kernels import selection
from aotc.kernels.catalogue import PORTABLE, kernels_in
from aotc.kernels.reshaped import innermost
from aotc.kernels.selection import applicable
from aotc.kernels.tiles import Tile
from aotc.ops.binary import Add
from aotc.ops.fused import stages_of
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.rescaling import NARROW
from aotc.ops.sliding import runs_to_fill
from aotc.ops.window import Layout
from aotc.options import GOALS
from aotc.passes.boundary import tie_states
from aotc.passes.layout import convert_layout
from aotc.plan import packing
from aotc.targets.armv7em import chain
from aotc.targets.cores import TARGETS
from tests.support import arithmetic_cases, cells, tflite_stateful
from tests.support.differential.networks import random_large_network, random_network, random_sequence_network
from tests.support.differential.sound import random_front_end, random_spectrogram
from tests.support.graphs import pick, random_inputs
from tests.support.layout_graphs import random_nchw_graph
from tests.support.running import oracle_for

_HOP_PERIOD = 6  # in seeds
_MOST_RUNS = 40


def _recurrent(rng):
    if pick(rng, True, False, False):
        return pick(rng, cells.random_cell, cells.random_float_cell, cells.random_time_filter)(rng)
    batch, steps, depth, units = rng.integers(1, [4, 6, 20, 20]).tolist()
    dtype = pick(rng, "int8", "int16", "float32")
    if dtype == "float32":
        return pick(rng, tflite_stateful.float_lstm, tflite_stateful.float_svdf)(
            rng, batch, steps, depth, units
        ).graph()
    if pick(rng, True, False):
        return tflite_stateful.svdf(rng, (batch, depth), units, pick(rng, 1, 2), steps + 1, dtype).graph()
    options = {"cell_power": int(rng.integers(-15, -9)), "cell_clip": pick(rng, 0, 0.4, 10)}
    return tflite_stateful.lstm(rng, (batch, steps, depth), units, dtype, **options).graph()


def random_graph(rng, linear_share):
    draw = rng.random()
    if draw < 0.02:
        return _recurrent(rng)
    if draw > 0.96:
        return random_front_end(rng)
    if draw > 0.94:
        return random_spectrogram(rng)
    if draw > 0.94 - linear_share / 12:
        return random_large_network(rng)
    if draw < 0.06:
        return random_nchw_graph(int(rng.integers(2**32)))
    if draw < 0.06 + (1 - linear_share) / 6:
        return arithmetic_cases.draw(pick(rng, *arithmetic_cases.ALL), rng, may_clamp=True)
    graph = random_network(rng, linear_share)
    return convert_layout(graph, Layout.NCHW) if rng.random() < 0.1 else graph


def with_tie(rng, graph):
    """An input gets an output of its shape, with another scale if it has one, and the option that ties the two."""
    tied = pick(rng, *graph.inputs)
    if not (tied.type.dtype is DType.FLOAT32 or (tied.type.is_per_tensor and tied.type.dtype in NARROW)):
        return graph, {}
    builder = GraphBuilder()
    fresh = builder.input("fresh", tied.type)
    if tied.type.dtype is DType.FLOAT32:
        step = Arithmetic(operation=Operation.SUB)
    else:
        step = Add(scale=tied.type.scale * pick(rng, 1, 1.7), zero_point=tied.type.zero_point)
    outputs = {**graph.outputs, "next": builder.add(step, fresh, tied)}
    graph = replace(graph, inputs=(*graph.inputs, fresh), nodes=(*graph.nodes, *builder.nodes), outputs=outputs)
    return graph, {"state": f"next={tied.name}"}


def random_hop(rng, graph, options):
    """Mostly along the longest axis, by the caller's count of axes."""
    shape = read_model(graph, Options(**options))[0].inputs[0].shape
    axis = pick(rng, *[int(np.argmax(shape))] * 9, int(rng.integers(len(shape))))
    return {"hop": min(pick(rng, 1, 1, 2, 2, 3, 4, 4, 6, 12, 1000), shape[axis]), "hop_axis": axis}


def random_options(rng, graph):
    def sometimes(share, **options):
        return options if rng.random() < share else {}

    edges = {}
    for edge in ("input", "output"):
        edges |= sometimes(0.1, **{f"{edge}_type": pick(rng, "int8", "uint8", "float32")})
        edges |= sometimes(0.08, **{f"{edge}_layout": pick(rng, "nchw", "nchw", "nhwc")})
        edges |= sometimes(0.04, **{f"{edge}_type": "float32", f"{edge}_layout": "nchw"})
    edges |= sometimes(0.03, input_mean="120.5", input_std="40")
    try:
        read_model(graph, Options(**edges))
    except InputError:  # such as int8 for a model that has no 8-bit tensor there
        edges = {}
    activations = sum(tensor.type.nbytes for tensor in (*graph.inputs, *graph.outputs.values()))
    weights = sum(x.type.nbytes for node in graph.nodes for x in node.inputs if x.is_constant)
    return (
        edges
        | {"optimize": pick(rng, *GOALS, "ram", "speed")}
        | (sometimes(0.25 * (len(graph.inputs) == 1), stream_input=True) or sometimes(0.15, keep_input=True))
        | sometimes(0.1, ram_limit=int(activations * rng.uniform(0.5, 2) + 1000))
        | sometimes(0.05, flash_limit=int(weights * rng.uniform(1, 3) + 5000))
        | sometimes(0.05, weights_section=".rodata.weights", kernels_section=".text.hot")
    )


def random_places(seed):
    rng = np.random.default_rng([seed, 1])
    places = {"arenas": pick(rng, 64, 200, 500, 1000, 3000), "fetch_weights": pick(rng, 256, 256, 600, 2000, 8192)}
    return {name: value for name, value in places.items() if rng.random() < 0.15}


def random_board(seed, options):
    """One whose flash is so slow that even small layers are staged, cut into blocks or kept in RAM."""
    rng, target = np.random.default_rng([seed, 2]), options["target"]
    if target == "host" or options.keys() & {"arenas", "weights_section"} or rng.random() > 0.25:
        return {}
    cache = f"{{ bytes = {pick(rng, 128, 128, 1024, 4096)}, line_bytes = 16, ways = {pick(rng, 1, 2, 8)} }}"
    sections = pick(rng, "{}", '{ code = ".text.near", constants = ".rodata.near" }')
    (path := Path(_boards_folder().name, f"{target}-{seed}.toml")).write_text(
        f'version = 2\ntarget = "{target}"\n'
        f"flash = {{ origin = 0, bytes = 0x100_0000, wait_cycles = {pick(rng, 5, 200)}, cache = {cache} }}\n"
        f"ram = {{ origin = 0x2000_0000, bytes = {pick(rng, 4096, 8192, 1 << 20)}, sections = {sections} }}\n"
    )
    return {"board": str(path)}


@cache
def _boards_folder():
    return tempfile.TemporaryDirectory()


def _build_within_limits(graph, options):
    """A limit that is refused is raised to the least that the refusal offers, which must then be met."""
    raised = set()
    while True:
        try:
            built = build(graph, Options(**options))
        except BudgetError as error:
            memory, least = re.search(r"bytes of (RAM|flash)\. The least .*? ([\d,]+):", str(error)).groups()
            assert memory not in raised, f"refused the limit that it had offered: {error}"
            raised.add(memory)
            options = options | {f"{memory.lower()}_limit": int(least.replace(",", ""))}
            continue
        memory = built.signature.memory
        assert memory.ram <= options.get("ram_limit", np.inf)
        assert memory.flash_estimate <= options.get("flash_limit", np.inf)
        return built


def random_trial(core, seed):
    """The host also runs models that were compiled for other cores, through their portable twins."""
    if seed % _HOP_PERIOD == _HOP_PERIOD - 1:
        return random_hop_trial(core, seed)
    rng = np.random.default_rng([seed, *core.encode()])
    graph = random_graph(rng, pick(rng, 0.1, 0.3, 0.7) if core == "host" else pick(rng, 0.4, 0.9, 1))
    target = pick(rng, *TARGETS) if core == "host" and rng.random() < 0.15 else core
    graph, tie = with_tie(rng, graph) if rng.random() < 0.08 else (graph, {})
    options = random_options(rng, tie_states(graph, [*tie.values()])) | random_places(seed) | tie | {"target": target}
    options |= random_board(seed, options)
    return Trial(core, seed, graph, options, draws_kernels=rng.random() < 0.5)


def random_hop_trial(core, seed):
    rng = np.random.default_rng([seed, *core.encode()])
    graph = random_sequence_network(rng, pick(rng, 0.5, 0.9, 1))
    options = random_options(rng, graph) | random_places(seed) | {"target": core}
    options |= random_board(seed, options)
    return Trial(core, seed, graph, options | random_hop(rng, graph, options), draws_kernels=rng.random() < 0.5)


def _name_of(value):
    return value.name if isinstance(value, Tile) else getattr(getattr(value, "func", value), "__name__", value)


def kernel_label(factory):
    """The package and the class, with the keywords that the factory fixes."""
    kind, keywords = getattr(factory, "func", factory), getattr(factory, "keywords", {})
    tile = ", ".join(f"{key}={_name_of(value)}" for key, value in keywords.items())
    return f"{kind.__module__.split('.')[2]}.{kind.__name__}({tile})"


def _form(graph):
    return [(node.op.name if node.op.bodies else node.op, node.input_types) for node in graph.walk()]


class Trial:
    """One that `draws_kernels` takes any tuned kernel that applies: each has to be right even where it is slow."""

    def __init__(self, core, seed, graph, options, draws_kernels=False):
        self.core, self.seed, self.graph, self.name = core, seed, graph, f"m{seed}"
        self.options, self.rng = {"target": core, "name": self.name} | options, np.random.default_rng(seed)
        self.draws_kernels, self._labels = draws_kernels, {}
        self._order = self.rng.permutation(1000)

    @cached_property
    def built(self):
        """Any placement has to be right, so the search for a good one is cut short. Small layers get chains too."""
        with (
            mock.patch.object(chain, "_LEAST_PRODUCTS", 0),
            mock.patch.object(selection, "applicable", self._applicable),
            mock.patch.object(packing, "_MAX_ATTEMPTS", 8),
        ):
            return _build_within_limits(self.graph, self.options)

    def _applicable(self, factories, job):
        """Notes which factory made each kernel."""
        is_drawn = self.draws_kernels and factories is not kernels_in(PORTABLE)
        for index in self._order[self._order < len(factories)] if is_drawn else range(len(factories)):
            for kernel in applicable([factories[index]], job):
                self._labels[kernel] = kernel_label(factories[index])
                yield kernel
                if is_drawn:
                    return

    @cached_property
    def runs(self):
        """The inputs of each run in a sequence, and its outputs by the reference of the graph as imported."""
        graph = self.built.graph
        reference = oracle_for(graph, self.built.program.graph)
        filling = min(runs_to_fill(self.built.program.graph), _MOST_RUNS)  # so that each ring goes all the way round
        inputs = [random_inputs(self.rng, graph) for _ in range(3 + bool(graph.states) + filling)]
        for array, tensor in zip(inputs[1], graph.inputs, strict=True):
            if tensor.type.dtype in (DType.INT8, DType.UINT8, DType.INT16):  # the greatest sums
                array[self.rng.random(array.shape) < pick(self.rng, 0.9, 1)] = pick(self.rng, *tensor.type.dtype.limits)
        return [(each, reference.run(each)) for each in inputs]

    @cached_property
    def reached(self):
        """What it exercises, as (kind, name)."""
        built, choices = self.built, self.built.program.lowered.walk()
        kernels = [choice.portable if self.core == "host" else choice.best for choice in choices]
        forms = [(name, _form(each)) for name, each in built.history.items()]
        return Counter(
            {
                *(("kernel", self._labels.get(innermost(x), x.name)) for x in kernels),
                *(("pass", name) for (_, before), (name, after) in pairwise(forms) if before != after),
                *(("operator", op.name) for node in self.graph.walk() for op in stages_of(node.op)),
                *(("option", name) for name in self.options),
                (
                    "schedule",
                    "in bands" if len(built.program.plan.steps) > len(built.program.lowered.tasks) else "whole",
                ),
                (
                    "outputs",
                    "varied" if any(len(np.unique(getattr(y, "expected", y))) > 2 for y in self.runs[0][1]) else "flat",
                ),
            }
        )
