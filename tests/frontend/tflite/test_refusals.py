"""Nothing that is unsupported or damaged is ignored, and none of it gives a traceback."""

import contextlib

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from aotc.errors import InputError
from aotc.frontend.tflite import read
from aotc.ir import verify
from tests.support.tflite_models import TANH, TfliteModel
from tests.support.tflite_stateful import lstm, running_window, svdf


def dense(**options):
    model = TfliteModel()
    x, weights = model.input((1, 4), scale=0.1), model.constant(np.ones((2, 4), np.int8), 0.01)
    bias = model.constant([1, 2], 0.001)
    model.op(
        "FULLY_CONNECTED", [x, weights, bias], model.tensor(scale=0.2, shape=(1, 2), name="m/head/MatMul"), **options
    )
    return model


def refusal(model):
    with pytest.raises(InputError) as raised:
        model.graph()
    return str(raised.value)


def test_all_unsupported_layers_are_listed_at_once():
    model = TfliteModel()
    x = model.input((1, 4), scale=0.1)
    for code, name in [("CUMSUM", "m/first/Cumsum"), ("CUSTOM:Mine", "m/own/Mine"), ("CUMSUM", "m/second/Cumsum")]:
        x = model.op(code, [x], model.tensor(scale=0.1, shape=(1, 4), name=name))
    model.op("RESHAPE", [x, model.constant([5])], model.tensor(scale=0.1, name="m/flat/Reshape"))
    subjects = [line.split(": ")[0].strip() for line in refusal(model).splitlines()[1:]]
    assert subjects == ["CUMSUM in 'first', 'second'", "CUSTOM:Mine in 'own'", "RESHAPE in 'flat'"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"version": 99}, "Version 99"),
        ({"weights_format": 1}, "option weights_format"),
        ({"fused_activation_function": TANH}, "fused activations"),
        ({"quant_spec": [1]}, "later TFLite schema"),
    ],
)
def test_unknown_options_and_versions(options, message):
    assert message in refusal(dense(**options))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("sparsity", schema.SparsityParametersT(), "sparse encoding of 't1' is damaged"),
        ("type", schema.TensorType.INT2, "type number 19"),
        ("type", schema.TensorType.STRING, "is string"),
        ("externalBuffer", 1, "external buffer"),
        ("shape", [2, 2], "do not fit its shape"),
    ],
)
def test_unknown_kinds_of_tensor(field, value, message):
    model = dense()
    setattr(model.subgraph.tensors[1], field, value)
    assert message in refusal(model)


@pytest.mark.parametrize(("code", "word"), [("ethos-u", "Vela"), ("edgetpu-custom-op", "Edge TPU")])
def test_a_model_for_an_npu(code, word):
    model = TfliteModel()
    model.op(f"CUSTOM:{code}", [model.input((1, 4), scale=0.1)], model.tensor(scale=0.1))
    assert word in refusal(model)


def test_floats_for_a_shape():
    model = TfliteModel()
    shape = model.constant(np.array([np.nan], np.float32))
    model.op("RESHAPE", [model.input((1, 4), scale=0.1), shape], model.tensor(scale=0.1))
    assert "must hold whole numbers" in refusal(model)


def test_names_from_the_model_cannot_control_the_terminal():
    model = TfliteModel()
    model.op("CUSTOM:a\x1b[2Jb", [model.input((1, 4), scale=0.1)], model.tensor(scale=0.1, name="x\r\ny"))
    assert "CUSTOM:a?[2Jb in 'x??y'" in refusal(model)


def test_every_truncation_is_an_error():
    contents = dense().contents()
    for length in range(8, len(contents) - 4):
        with pytest.raises(InputError):
            read(contents[:length])


@pytest.mark.parametrize("kind", ["dense", "lstm", "svdf", "variables"])
def test_a_damaged_byte_gives_a_graph_or_a_message(kind):
    rng = np.random.default_rng(0)
    models = (
        dense(),
        lstm(rng, (1, 2, 3), 2),
        svdf(rng, (1, 3), 2, 1, 3, "int16"),
        running_window(np.ones((3, 2), "i1")),
    )
    contents = models[["dense", "lstm", "svdf", "variables"].index(kind)].contents()
    for _ in range(300):
        damaged = bytearray(contents)
        damaged[rng.integers(8, len(contents))] = rng.choice([0, 1, 2, 127, 255])
        with contextlib.suppress(InputError):
            verify(read(bytes(damaged)))
