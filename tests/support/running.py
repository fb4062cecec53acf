"""Runs emitted C and holds it against the reference."""

import tempfile
from pathlib import Path

import numpy as np

from aotc.api.devices import interface_of
from aotc.compiler.pipeline import build
from aotc.device.batch import run_batch
from aotc.ops.reference import Reference
from aotc.ops.tolerance import Allowed, Spread, is_exact
from aotc.options import Options
from tests.support.graphs import random_inputs
from tests.support.handwritten import require_tools_for

OPTIMISED_SANITIZERS = "-O2 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
# Unoptimised, they see every access. With their checks as calls and traps, the build takes far less time.
SANITIZERS = (
    f"{OPTIMISED_SANITIZERS} -O0 --param asan-instrumentation-with-call-threshold=0 -fsanitize-undefined-trap-on-error"
)


def run_emitted(emitter, inputs, **batch_options):
    """`inputs` holds a list of arrays for each run."""
    interface, target = interface_of(emitter), emitter.settings.target
    require_tools_for(target)
    with tempfile.TemporaryDirectory() as directory:
        for name, text in emitter.files.items():
            Path(directory, name).write_text(text)
        cases = [tuple(array.tobytes() for array in case) for case in inputs]
        return run_batch(Path(directory), interface, target, cases, board=emitter.settings.board, **batch_options)


def array_of(raw, tensor):
    return np.frombuffer(raw, tensor.type.dtype.numpy).reshape(tensor.shape)


def describe_difference(actual, expected):
    """None if every bit is the same, but for which NaN a NaN is; or if `expected` is an `Allowed` that it meets."""
    if isinstance(expected, Allowed):
        differs, expected = expected.rules_out(actual), expected.expected
    else:
        bits = f"u{expected.itemsize}"
        differs = (actual.view(bits) != expected.view(bits)) & ~(np.isnan(actual) & np.isnan(expected))
    if not len(places := np.argwhere(differs)):
        return None
    first = tuple(places[0].tolist())
    return f"{len(places)} of {actual.size} differ, first at {first}: {actual[first]} for {expected[first]}"


def oracle_for(graph, compiled):
    """The reference, or with float sums their tolerance. `compiled` is the graph after the passes."""
    return Reference(graph) if is_exact(*compiled.nodes) else Spread(graph)


def assert_emitted_equals_reference(emitter, graph, runs=2, seed=0, expect=None, **batch_options):
    """`expect` takes a run's inputs to what its outputs should be."""
    rng, oracle = np.random.default_rng(seed), oracle_for(graph, emitter.program.graph)
    inputs = [random_inputs(rng, graph) for _ in range(runs)]
    result = run_emitted(emitter, inputs, **batch_options)
    wrong = {}
    for case, outputs in zip(inputs, result.outputs, strict=True):
        got = [array_of(raw, x) for raw, x in zip(outputs, graph.outputs.values(), strict=True)]
        wanted = expect(case) if expect else oracle.run(case)
        for name, actual, expected in zip(graph.outputs, got, wanted, strict=True):
            if difference := describe_difference(actual, expected):
                wrong[name] = difference
    assert not wrong, "\n".join(f"{name}: {how}" for name, how in wrong.items())
    if "-O0" not in batch_options.get("cflags", ""):
        assert result.stack_bytes <= emitter.memory.stack
    return result


def assert_compiles_exactly(graph, target="host", options=None, **batch_options):
    """The whole compiler. `options` are fields of `Options`; the other keywords go to `run_batch`."""
    built = build(graph, Options(target=target, name="net", **options or {}))
    if target == "host":
        batch_options.setdefault("cflags", SANITIZERS)
    assert_emitted_equals_reference(built.fit.emitter, built.graph, **batch_options)
    return built
