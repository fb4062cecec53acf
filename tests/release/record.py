"""Records what a release offers and writes: `python -m tests.release.record FOLDER`, run once, when it is released.

FOLDER/lab holds the files that users write by hand. This adds the rest. A folder is never recorded again.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

import aotc
from aotc.api.optimizing import optimize
from aotc.compiler.pipeline import import_model
from aotc.device.native import native_link
from aotc.ir import GraphBuilder, Tensor, operators
from aotc.ops.fused import stages_of
from aotc.rigs import read_rig
from tests.release import samples, sessions, surface
from tests.support import arithmetic_cases
from tests.support.commands import accumulator, saved, three_convolutions
from tests.support.differential.networks import random_network
from tests.support.passes import graph_of

EXPORTS = Path(aotc.__file__).parents[1] / "tests/frontend"
_MOST_ELEMENTS = 200
# Those that no generator makes.
_RARE_OPERATORS = """
input %gates: int16[1,8] {scale=0.000244140625}
input %cell: int16[1,2] {scale=0.00048828125}
%h, %c = lstm_cell(%gates, %gates, %cell, scale=0.0078125, clip=8000)
input %history: int8[1,3,4] {scale=0.02}
const %taps: int8[4,3] {scale=0.01} = random(seed=1)
const %bias: int32[2] = [100, -200]
%filtered = svdf(%history, %taps, %bias, rank=2, scale=0.05, zero_point=3, offset=1)
input %sequence: int16[1,2,8] {scale=0.000244140625}
input %hidden: int8[1,2] {scale=0.0078125}
const %recurrent: int8[8,2] {scale=0.01} = random(seed=2)
%hs, %last = lstm(%sequence, %recurrent, %hidden, %cell, clip=8000)
output %h
"""


def candidate_nodes(rng):
    graphs = [arithmetic_cases.draw(family, rng) for family in arithmetic_cases.ALL * 150]
    graphs += [random_network(rng, 0.4) for _ in range(600)]
    graphs += [import_model(path, aotc.Options()) for path in sorted(EXPORTS.glob("*/exports/*.tflite"))]
    graphs.append(graph_of(_RARE_OPERATORS))
    return [node for graph in graphs for node in graph.nodes]


def every_operator(rng):
    """A graph of small, unconnected nodes, in which each operator has each of its attributes' choices."""
    builder, outputs, seen = GraphBuilder(), {}, set()
    for node in sorted(candidate_nodes(rng), key=lambda node: abs(size_of(node) - 30)):
        traits = {(op.name, *trait) for op in stages_of(node.op) for trait in traits_of(op)}
        if not traits <= seen and (size_of(node) < _MOST_ELEMENTS or (node.op.name, "") not in seen):
            seen |= traits
            operands = [x if x.is_constant else builder.input(f"in{len(builder.inputs)}", x.type) for x in node.inputs]
            results = [Tensor(f"out{len(outputs) + index}", y.type) for index, y in enumerate(node.outputs)]
            builder.append(replace(node, inputs=tuple(operands), outputs=tuple(results), origins=()))
            outputs |= {each.name: each for each in results}
    print("Not recorded:", *sorted(operators().keys() - {name for name, *_ in seen} - {"fused"}))
    return builder.finish(outputs)


def size_of(node):
    return sum(tensor.type.elements for tensor in (*node.inputs, *node.outputs))


def traits_of(op):
    yield ("",)
    for name, value in asdict(op).items():
        yield name, value if isinstance(value, str | bool) else value != getattr(type(op), name, None)


def record_models(folder):
    saved(every_operator(np.random.default_rng(0)), folder / "operators.aotc")
    saved(three_convolutions(), folder / "plain.aotc")
    saved(accumulator(), folder / "stateful.aotc")
    (folder / "fused.aotc").write_text(optimize(folder / "plain.aotc", ["all"], aotc.Options()))
    for path in sorted(folder.glob("*.aotc")):
        path.with_suffix(".outputs").write_bytes(b"".join(each.tobytes() for each in samples.outputs_of(path)))


def record_surface(folder, work):
    plain, stateful = folder / "plain.aotc", folder / "stateful.aotc"
    parts = {
        "python": [*surface.python_names(), *surface.pytest_names()],
        "flags": surface.flags(),
        "json": surface.json_keys(plain, work),
        "emitted": surface.emitted_names(plain, stateful, work),
    }
    (folder / "surface").mkdir()
    for name, lines in parts.items():
        (folder / f"surface/{name}.txt").write_text("\n".join(dict.fromkeys(lines)) + "\n")


def record_stored_files(folder, work):
    """What the release wrote for a project, and what it read in the project's own files."""
    lab = folder / "lab"
    options = aotc.Options.load(lab / "aotc.toml")
    devices = {"aotc.toml": options} | read_rig(lab / "rig.toml", options)
    read = {name: asdict(each.with_paths(lambda path: path.relative_to(lab))) for name, each in devices.items()}
    (folder / "options.json").write_text(json.dumps(read) + "\n")
    aotc.check(folder / "plain.aotc", board=lab / "board.toml", save_baseline=folder / "baseline.json")
    aotc.compile(folder / "plain.aotc", work, target="cortex-m4", name="net", keep_input=True, ram_limit="8K")
    (folder / "generated").mkdir()
    for name in ("net.json", ".aotc-net.json"):
        shutil.copy(work / name, folder / "generated")


def record_frames(folder, work):
    class Tap:
        def __init__(self, link):
            self.link, self.exchanges = link, {}

        def __getattr__(self, name):
            return getattr(self.link, name)

        def write(self, data):
            if data not in self.exchanges:
                self.exchanges[data] = b""
                self.link.write(data)

        def read(self):
            self.exchanges[[*self.exchanges][-1]] += (data := self.link.read())
            return data

    with native_link(sessions.agent_program(work)) as link:
        sessions.converse(tap := Tap(link))
    (folder / "frames.txt").write_text("".join(f"{ask.hex()} {reply.hex()}\n" for ask, reply in tap.exchanges.items()))


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    record_models(destination)
    for record in (record_surface, record_stored_files, record_frames):
        with tempfile.TemporaryDirectory() as scratch:
            record(destination, Path(scratch))
