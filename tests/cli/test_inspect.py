import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import aotc
from aotc.frontend import load, load_outline
from tests.support.commands import LAYERS, aotc_command, saved, three_convolutions
from tests.support.tflite_models import TfliteModel

FRONTEND = Path(__file__).parents[1] / "frontend"
EXPORTS = FRONTEND / "tflite" / "exports"


def dense_model(path, depth=4, name="m/head/MatMul", then=None):
    model = TfliteModel()
    x = model.input((1, depth), scale=0.5, zero_point=-3, name="sound")
    weights = model.constant(np.random.default_rng(0).integers(-9, 9, (2, depth), np.int8), 0.01)
    y = model.op("FULLY_CONNECTED", [x, weights], model.tensor(scale=0.25, shape=(7, 7), name=name))
    if then:
        model.op(then, [y], model.tensor(scale=0.25, shape=(1, 2), name="m/last/Op"))
    path.write_bytes(model.contents())
    return path


def onnx_model(path, is_quantized, last="Relu"):
    def node(code, *inputs, name):
        return helper.make_node(code, inputs, [name], name=name)

    constants = {"w": np.ones((4, 3, 3, 3), "i1" if is_quantized else "f4"), "s": np.float32(0.5), "z": np.int8(0)}
    nodes = [node("Conv", "x", "w", name="conv")]
    if is_quantized:
        nodes = [node("DequantizeLinear", each, "s", "z", name=f"real_{each}") for each in "xw"]
        nodes += [node("Conv", "real_x", "real_w", name="conv")]
    x = helper.make_tensor_value_info("x", 3 if is_quantized else 1, ["batch", 3, 8, 8])
    y, arrays = helper.make_tensor_value_info("y", 1, None), map(numpy_helper.from_array, constants.values(), constants)
    graph = helper.make_graph([*nodes, node(last, "conv", name="y")], "g", [x], [y], list(arrays))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)]), path)
    return path


def test_a_model_that_compiles(tmp_path):
    path = dense_model(tmp_path / "m.tflite")
    found = json.loads(aotc_command("inspect", path, "--target", "cortex-m4", "--json").stdout)
    assert found["inputs"] == [{"name": "sound", "dtype": "int8", "shape": [1, 4], "scale": 0.5, "zero_point": -3}]
    (layer,) = found["layers"]
    assert (layer["name"], layer["operator"], layer["macs"], layer["weight_bytes"]) == ("head", "FULLY_CONNECTED", 8, 8)
    assert layer["outputs"][0]["shape"] == [1, 2], "the stored shape is wrong"
    assert found["memory"] == vars(aotc.compile(path, tmp_path / "c", target="cortex-m4").signature.memory)
    assert found["problem"] is None
    assert {(board["target"], board["fits"]) for board in found["boards"]} == {("cortex-m4", True)}


def test_boards_that_are_too_small(tmp_path):
    lines = aotc_command("inspect", dense_model(tmp_path / "m.tflite", depth=20_000)).stdout.splitlines()
    verdicts = {verdict: names.split(", ") for verdict, _, names in (line.partition(": ") for line in lines)}
    assert "microbit" in verdicts["Too big for"] and "pico" in verdicts["Fits"]


def test_a_board_that_takes_another_goal(tmp_path):
    model = three_convolutions(middle_filters=64, size=24)
    (board,) = aotc.inspect(model, board="microbit", optimize="speed").boards
    assert (board.fits, board.optimize) == (True, "ram")
    aotc.compile(model, tmp_path, board="microbit", optimize="ram")


@pytest.mark.parametrize("path", sorted((FRONTEND / "mistakes").iterdir()), ids=lambda path: path.name)
def test_a_wrong_export_is_described_with_its_cure(path):
    with pytest.raises(aotc.InputError) as refusal:
        load(path)
    outcome = aotc_command("inspect", path)
    assert outcome.status == 0 and str(refusal.value) in outcome.stdout and "Fits" not in outcome.stdout
    inspection = aotc.inspect(path)
    assert path.suffix == ".keras" or (inspection.inputs and inspection.macs and inspection.weight_bytes)


def test_only_the_unsupported_layer_is_marked(tmp_path):
    path = dense_model(tmp_path / "m.tflite", then="CUSTOM:Mine")
    assert [(each.name, bool(each.problem)) for each in aotc.inspect(path).layers] == [("head", False), ("last", True)]


@pytest.mark.parametrize("name", ["har_conv1d", "lstm_fused", "transformer_block", "unet_16x8", "kws_int4_weights"])
def test_macs_are_those_of_the_imported_graph(name):
    path = EXPORTS / f"{name}.tflite"
    imported = sum(node.op.multiplications(*node.input_types) for node in load(path).nodes)
    assert sum(layer.macs for layer in load_outline(path, {}).layers) == imported


@pytest.mark.parametrize(
    ("is_quantized", "last", "problem"),
    [(True, "Relu", ""), (True, "Atan", "Atan in 'y'"), (False, "Relu", ""), (False, "Atan", "Atan in 'y'")],
)
def test_onnx(tmp_path, is_quantized, last, problem):
    inspection = aotc.inspect(onnx_model(tmp_path / "m.onnx", is_quantized, last), target="host")
    conv, y = inspection.layers
    assert (conv.macs, conv.weight_bytes // 108, y.outputs[0].shape) == (3888, 1 if is_quantized else 4, (1, 4, 6, 6))
    assert (conv.problem, bool(y.problem)) == (None, last == "Atan")
    assert problem in inspection.problem if problem else inspection.problem is None
    assert inspection.inputs[0].scale == (0.5 if is_quantized else None)


def test_the_text_form(tmp_path):
    inspection = aotc.inspect(saved(three_convolutions(), tmp_path / "m.aotc"), target="host")
    assert tuple(layer.name for layer in inspection.layers if layer.macs) == LAYERS


def test_names_stay_plain_text(tmp_path):
    path = onnx_model(tmp_path / "m.onnx", is_quantized=True)
    model = onnx.load(path)
    model.graph.node[-1].name = "[bold]é\x1b[2J\nFits"
    onnx.save(model, path)
    assert r"[bold]é\x1b[2J\nFits  Relu" in aotc_command("inspect", path, "--target", "host").stdout


def test_a_file_that_is_no_model_is_an_error(tmp_path):
    (path := tmp_path / "m.tflite").write_text("<html>")
    outcome = aotc_command("inspect", path)
    assert outcome.status == 2 and "web page" in outcome.stderr
