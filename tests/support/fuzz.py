"""A seeded mutation fuzzer for whatever reads outside bytes. With AOTC_SOAK=1 it runs long.

Each mutant must give a result or an `AotcError`, with no warning, within caps on memory and processor time.
"""

import contextlib
import os
import signal
import struct
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.errors import AotcError
from aotc.frontend import load
from aotc.ops.reference import evaluate
from aotc.options import Options
from tests.support.graphs import random_inputs
from tests.support.running import describe_difference, oracle_for

SOAK_MUTATIONS = 20_000
_MOST_LAYERS_TO_COMPILE = 2000  # a sound model with more, unrolled or in a large batch, rightly outlasts the cap

_BYTES = bytes([0, 1, 2, 3, 4, 7, 9, 127, 128, 255])
INTEGERS = (0, 1, 2, 3, 5, 64, 1000, 2**16, 2**20, 2**27, 2**31 - 1, -1, -2, -(2**31))
FLOATS = (0, 1e-45, 1e-30, 1e-9, 1e-4, 0.5, 1, -1, 100, 1e9, 3e38, np.inf, np.nan)
_WORDS = [*(struct.pack("<i", each) for each in INTEGERS), *(struct.pack("<f", each) for each in FLOATS)]


def is_soaking():
    return os.environ.get("AOTC_SOAK") == "1"


def mutate(rng, data, tokens=()):
    """One to three edits. `tokens` are byte strings that mean something in the format."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if len(data) < 8:
            break
        at, other = rng.integers(len(data) - 3, size=2)
        word, length = slice(at & ~3, (at & ~3) + 4), rng.integers(1, 32)
        match rng.integers(20 if tokens else 14):
            case 0 | 1:
                data[at] ^= 1 << rng.integers(8)
            case 2 | 3:
                data[at] = _BYTES[rng.integers(len(_BYTES))]
            case 4 | 5 | 6 | 7:
                data[word] = _WORDS[rng.integers(len(_WORDS))]
            case 8 | 9 | 10:
                data[word.start] = (data[word.start] + rng.choice([-4, -1, 1, 4]).item()) % 256
            case 11:
                data[word] = data[other & ~3 :][:4]
            case 12:
                data[at : at + rng.integers(2) * length] = data[other : other + rng.integers(2) * length]
            case 13:
                del data[at:]
            case _:
                data[at : at + rng.integers(3)] = tokens[rng.integers(len(tokens))]
    return bytes(data)


def fuzz(attempt, seeds, quick, *, mutate=mutate, seconds=20, megabytes=2048):
    """Calls `attempt(bytes)` on `quick` mutants of the seeds, and returns how often each outcome came.

    An outcome is "refused", the string that `attempt` returns, or "accepted". A failure names one saved mutant for
    each place that raised. AOTC_SEED picks other mutants, and `mutate(rng, seed)` can know the format.
    """
    rng, outcomes, faults = np.random.default_rng(int(os.environ.get("AOTC_SEED", 0))), Counter(), {}
    for index in range(SOAK_MUTATIONS if is_soaking() else quick):
        mutant = mutate(rng, seeds[index % len(seeds)])
        try:
            with capped(seconds, megabytes), warnings.catch_warnings(action="error"):
                result = attempt(mutant)
            outcomes[result if isinstance(result, str) else "accepted"] += 1
        except AotcError:
            outcomes["refused"] += 1
        except (Exception, OutOfTime) as error:
            outcomes["fault"] += 1
            if (place := _place(error)) not in faults:
                faults[place] = f"{place}: {str(error)[:200]}\n    on {_saved(mutant)}"
                print(faults[place], flush=True)
    print(dict(outcomes))
    assert not faults, "\n".join(faults.values())
    return outcomes


class OutOfTime(BaseException):
    """Not an Exception, so that nothing under test catches it."""


@contextlib.contextmanager
def capped(seconds, megabytes):
    """Raises OutOfTime after so much processor time, and MemoryError past so much more address space."""
    resource, status = pytest.importorskip("resource"), Path("/proc/self/statm")

    def stop(*_):
        raise OutOfTime

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGPROF, stop)
    if status.exists():
        in_use = int(status.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (megabytes << 20), limits[1]))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


def _place(error):
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "aotc" in Path(each.filename).parts), frames[-1])
    return f"{type(error).__name__} at {frame.filename}:{frame.lineno}"


def _saved(mutant):
    with tempfile.NamedTemporaryFile(prefix="aotc-mutant-", delete=False) as file:
        file.write(mutant)
    return file.name


def compiling(path, targets=("host", "cortex-m0plus", "cortex-m4", "cortex-m55", "rv32imc", "rv32imc-zve32x")):
    """An `attempt` that saves a model at `path` and takes it through the whole compiler, for each target in turn.

    It also holds the optimised graph against the imported one. A mutant that imports as one before is not repeated.
    """
    seen = set()

    def attempt(contents):
        path.write_bytes(contents)
        graph = load(path)
        if (meaning := _meaning(graph)) in seen:
            return "the same as another"
        seen.add(meaning)
        images = (node.outputs[0].shape[0] if node.outputs[0].type.rank > 2 else 1 for node in graph.nodes)
        if sum(images) > _MOST_LAYERS_TO_COMPILE:
            return "imported only"
        built = build(graph, Options(target=targets[len(seen) % len(targets)], name="net"))
        assert built.files and isinstance(built.notes, tuple)
        if sum(node.op.multiplications(*node.input_types) + node.outputs[0].type.nbytes for node in graph.nodes) < 1e7:
            inputs = random_inputs(np.random.default_rng(0), graph)
            expected = oracle_for(graph, built.program.graph).run(inputs)  # as in `verify`: float weights are folded
            for got, wanted in zip(evaluate(built.program.graph, inputs), expected, strict=True):
                assert not (difference := describe_difference(got, wanted)), f"a pass changed the result: {difference}"
        return "compiled"

    return attempt


def _meaning(graph):
    tensors = [*graph.sources, *(tensor for node in graph.nodes for tensor in node.inputs), *graph.results]
    numbers = {tensor: index for index, tensor in enumerate(tensors)}
    operands = [(numbers[each], each.type, each.is_constant and each.data.tobytes()) for each in tensors]
    return hash((*operands, *(repr(node.op) for node in graph.nodes), *graph.outputs, *(x.name for x in graph.inputs)))
