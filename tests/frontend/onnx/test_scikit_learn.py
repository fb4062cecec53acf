"""Pipelines as skl2onnx really writes them, and the operators of `ai.onnx.ml` one by one, against ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import aotc
from aotc.errors import InputError
from aotc.frontend import load, load_outline
from aotc.frontend.text import format_graph, parse
from aotc.ops.reference import evaluate
from tests.support.onnx_layers import ML
from tests.support.onnx_models import Net, run_onnx
from tests.support.running import assert_compiles_exactly

FOLDER = Path(__file__).with_name("pipelines")
NAMES = sorted(path.stem for path in FOLDER.glob("*.onnx"))
ROWS = np.float32([[0.3, -0.4, 2], [0, 0, 0], [-1, -3, -0.5], [0.2, 0.1, 0.4]])


def as_tensor(result, labels):
    """What the firmware gives in place of a list of dictionaries, or of strings."""
    if isinstance(result, list):
        return np.float32(
            [[{str(key): score for key, score in row.items()}[name] for name in labels] for row in result]
        )
    return np.vectorize(labels.index, [np.int64])(result) if result.dtype == object else result


def assert_equals_onnx_runtime(graph, model, feeds):
    for name, got, result in zip(
        graph.outputs, evaluate(graph, list(feeds.values())), run_onnx(model, feeds), strict=True
    ):
        np.testing.assert_allclose(got, as_tensor(result, graph.labels.get(name)), rtol=1e-4, atol=1e-5, strict=True)


def check(net, *outputs):
    assert_equals_onnx_runtime(graph := net.graph(*outputs), net.model(*outputs), net.feeds)
    return graph


@pytest.mark.parametrize("name", NAMES)
def test_a_pipeline_equals_onnx_runtime(name):
    path, rows = FOLDER / f"{name}.onnx", 4 * Net().floats(20, 6)
    assert_equals_onnx_runtime(load(path, {"": rows.shape}), onnx.load(path), {"X": rows})
    assert_compiles_exactly(path)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("mlp_of_strings", [["idle", 'run "é"', "walk"]] * 2),
        ("logistic_of_columns", [None, ["5", "15", "25"]]),
        ("polynomial_ridge", [None]),
    ],
)
def test_the_names_of_the_classes_reach_the_manifest_even_through_text(name, labels, tmp_path):
    text = format_graph(load(path := FOLDER / f"{name}.onnx"))
    for model in path, parse(text):
        aotc.compile(model, target="host", name="net", output=tmp_path, input_type="float32")
        assert [each["labels"] for each in json.loads((tmp_path / "net.json").read_text())["outputs"]] == labels


@pytest.mark.parametrize(
    ("code", "attributes"),
    [
        ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [0.5, -1.0, 4.0]}),
        ("Scaler", {"offset": [0.0], "scale": [3.0]}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        ("Binarizer", {"threshold": 0.2}),
        ("Imputer", {"imputed_value_floats": [7.0, 8.0, 9.0]}),
        ("OneHotEncoder", {"cats_int64s": [2, 0, -3]}),
        ("LinearRegressor", {"coefficients": [1.0, 2.0, 3.0]}),
        ("LinearRegressor", {"coefficients": [1.0, 2, 3, 4, 5, 6], "intercepts": [1.0, -1], "targets": 2}),
    ],
)
def test_steps(code, attributes):
    net = Net()
    check(net, net.node(f"{ML}.{code}", net.input(data=ROWS), **attributes))


def test_what_is_not_a_number_is_imputed():
    net = Net()
    x = net.input(data=np.where(ROWS < 0, np.nan, ROWS))
    check(net, net.node(f"{ML}.Imputer", x, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan))


@pytest.mark.parametrize("rows", [ROWS, ROWS[0]])
@pytest.mark.parametrize("columns", [[2, 0], [[1]], 1])
def test_columns_are_picked(rows, columns):
    net = Net()
    check(net, net.node(f"{ML}.ArrayFeatureExtractor", net.input(data=rows), columns))


def classifier(net, scores, transform="NONE", **classes):
    """The scores are from 0 to 1 for the sake of PROBIT. With one, they have both signs."""
    weights, intercepts = net.rng.uniform(-0.1, 0.1, 3 * scores).tolist(), [0.5 * (scores > 1)] * scores
    if transform == "SOFTMAX_ZERO":
        weights[:3], intercepts[0] = [0.0] * 3, 0.0
    attributes = {"coefficients": weights, "intercepts": intercepts, "post_transform": transform}
    return net.node(f"{ML}.LinearClassifier", net.input(data=ROWS), outputs=2, **attributes, **classes)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize(
    ("scores", "classes"), [(1, [0, 1]), (1, ["no", "yes"]), (2, [-1, 1]), (3, [2, 1, 0]), (3, ["c", "a", "b"])]
)
def test_linear_classifiers(scores, classes, transform):
    net, are_names = Net(), isinstance(classes[0], str)
    label, values = classifier(net, scores, transform, **{f"classlabels_{'strings' if are_names else 'ints'}": classes})
    if (scores, transform) == (1, "PROBIT"):
        with pytest.raises(InputError, match="Runtimes disagree"):
            net.graph(label, values)
    else:
        assert check(net, label, values).labels == ({label: tuple(classes)} if are_names else {})


def test_an_index_is_not_taken_for_the_string_that_it_stands_for():
    net = Net()
    label, _ = classifier(net, 2, classlabels_strings=["7", "9"])
    with pytest.raises(InputError, match="computes with labels that are strings"):
        net.graph(net.node("Cast", label, to=onnx.TensorProto.INT64))


@pytest.mark.parametrize(
    ("code", "cure"),
    [("TreeEnsembleClassifier", "Train an MLP"), ("TreeEnsemble", "Train an MLP"), ("SVMRegressor", "LinearSVR")],
)
def test_trees_and_support_vectors_are_told_the_cure(code, cure):
    net = Net(opset=1)
    with pytest.raises(InputError, match=f"{code} in .*not supported.*{cure}"):
        net.graph(net.node(f"{ML}.{code}", net.input(1, 3)))


def test_an_export_in_float64_is_told_the_cure():
    net = Net()
    with pytest.raises(InputError, match=r"float64.*astype\(numpy.float32\)"):
        net.graph(net.node("Relu", net.input(data=np.zeros(3))))


def test_the_outline_counts_weights_that_are_attributes():
    layers = load_outline(FOLDER / "logistic_of_columns.onnx", {}).layers
    assert (12, 4 * 15) in [(layer.macs, layer.weight_bytes) for layer in layers]
