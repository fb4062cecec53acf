from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.support.fuzz import FLOATS, INTEGERS, compiling, fuzz, mutate
from tests.support.tflite_seeds import seed_models

pytestmark = pytest.mark.soak

EXPORT = Path(__file__).parent / "tflite" / "exports" / "float_fallback_island.tflite"
LOOP = Path(__file__).parent / "tflite" / "loops" / "keras3_masked.tflite"
C_TOKENS = [*b'/* */ // { }; , 0x - 999 ff 00 " u'.split(), b"\r\n", b"\0", b"\xff\xfe"]


def mutate_fields(rng, contents):
    """Most edits of a flatbuffer's bytes only break its structure. This gives well-formed files with odd values."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(contents))
    for buffer in model.buffers:
        if buffer.data is not None and buffer.data.size % 4 == 0:
            buffer.data = buffer.data.view(np.int32)
    subgraph = model.subgraphs[rng.integers(len(model.subgraphs))]
    records = [subgraph, *subgraph.tensors, *(tensor.quantization for tensor in subgraph.tensors), *model.buffers]
    records += [*subgraph.operators, *(operator.builtinOptions for operator in subgraph.operators)]
    kinds = int | float | np.ndarray
    fields = [
        (each, name) for each in filter(None, records) for name, value in vars(each).items() if isinstance(value, kinds)
    ]
    for index in rng.integers(len(fields), size=rng.integers(1, 4)):
        record, name = fields[index]
        setattr(record, name, _edited(rng, getattr(record, name)))
    if rng.random() < 0.15:
        code = model.operatorCodes[rng.integers(len(model.operatorCodes))]
        code.builtinCode = rng.integers(162).item()
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    for buffer in model.buffers:
        buffer.data = None if buffer.data is None else buffer.data.view(np.uint8)
    try:
        (builder := flatbuffers.Builder()).Finish(model.Pack(builder), b"TFL3")
    except TypeError:  # a value that its field cannot hold
        return mutate_fields(rng, contents)
    return bytes(builder.Output())


def _edited(rng, value):
    if isinstance(value, np.ndarray):
        if not value.size or rng.random() < 0.2:
            return np.resize(value, rng.integers(value.size + 3))
        edited, position = value.copy(), rng.integers(value.size)
        edited[position] = np.array(_edited(rng, value[position].item())).astype(value.dtype)
        return edited
    if isinstance(value, float):
        return float(rng.choice(FLOATS))
    if isinstance(value, bool):
        return not value
    return int(rng.choice([rng.choice(INTEGERS), rng.integers(18), value + rng.choice([-1, 1])]))


def mutate_file(rng, contents):
    return (mutate if rng.random() < 0.4 else mutate_fields)(rng, contents)


def mutate_source(rng, contents):
    numbers = (mutate_fields(rng, contents) if rng.random() < 0.3 else contents).hex(",").replace(",", ", 0x")
    source = f"/* A model. */\nconst uint8_t model[] = {{\n  0x{numbers}\n}};\n".encode()
    return mutate(rng, source, C_TOKENS) if rng.random() < 0.8 else source


def test_mutated_files(tmp_path):
    outcomes = fuzz(compiling(tmp_path / "model"), [*seed_models(), EXPORT.read_bytes()], 400, mutate=mutate_file)
    assert outcomes["compiled"] > 40 and outcomes["refused"] > 40


def test_mutated_loops(tmp_path):
    outcomes = fuzz(compiling(tmp_path / "model"), [LOOP.read_bytes()], 40, mutate=mutate_fields)
    assert outcomes["compiled"] and outcomes["refused"] > 4


def test_mutated_c_arrays(tmp_path):
    outcomes = fuzz(compiling(tmp_path / "model.cc"), seed_models(), 200, mutate=mutate_source)
    assert outcomes["compiled"] > 10 and outcomes["refused"] > 10
