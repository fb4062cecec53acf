"""What is around the nodes: shapes, functions, external data, and files that cannot be used."""

import numpy as np
import onnx
import pytest
from onnx import helper

import aotc
from aotc.errors import InputError
from aotc.frontend import load, load_outline
from aotc.frontend.onnx import read
from aotc.frontend.onnx.model import NEWEST_OPSET
from tests.support.onnx_models import Net


def conv_net():
    net = Net()
    return net, net.qdq(net.node("Conv", net.image(), net.weights(5, 4, 3, 3)))


def with_dims(*dims):
    net, y = conv_net()
    model = net.model(y)
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("in0", onnx.TensorProto.FLOAT, dims))
    return model.SerializeToString()


def output_shape(graph):
    return next(iter(graph.outputs.values())).shape


def test_a_free_batch_is_1_and_any_dimension_can_be_set():
    assert output_shape(read(with_dims("batch", 4, 7, 6))) == (1, 5, 5, 4)
    assert output_shape(read(with_dims(None, 4, "h", "w"), None, {"": (2, 4, 9, 3)})) == (2, 5, 7, 1)
    assert output_shape(read(with_dims(1, 4, 7, 6), None, {"in0": (1, 4, 3, 3)})) == (1, 5, 1, 1)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "left open. Give --input-shape 1,4,N,6"),
        ({"inn0": (1,)}, "Did you mean 'in0'"),
        ({"": (1, 4)}, "has 4 axes"),
        ({"": (1, 3, 7, 6)}, "Conv in 'Conv_3': Its weights do not fit an input of 3 channels"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(InputError, match=message):
        read(with_dims("n", 4, "h", 6), None, shapes)


def function(name, *nodes):
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["x"], ["y"], nodes, opsets)


def test_local_functions_are_inlined():
    net = Net()
    net.functions = [
        function("Inner", helper.make_node("Tanh", ["x"], ["y"])),
        function(
            "Outer", helper.make_node("Inner", ["x"], ["t"], domain="local"), helper.make_node("Abs", ["t"], ["y"])
        ),
    ]
    net.check(net.qdq(net.node("local.Outer", net.image())))
    net.functions[0] = function("Inner", helper.make_node("Outer", ["x"], ["y"], domain="local"))
    with pytest.raises(InputError, match="cannot be inlined"):
        net.graph(net.nodes[-1].output[0])


def test_a_branch_on_a_shape_is_taken_when_compiling():
    net = Net()
    x = net.image()
    branches = {
        f"{side}_branch": helper.make_graph(
            [helper.make_node(code, [x], [side])], side, [], [onnx.ValueInfoProto(name=side)]
        )
        for side, code in (("then", "Relu"), ("else", "Neg"))
    }
    net.check(net.qdq(net.node("If", net.node("Equal", net.node("Gather", net.node("Shape", x), 1), 4), **branches)))


def test_nodes_may_be_out_of_order():
    net, y = conv_net()
    net.nodes.reverse()
    net.check(y)


def test_external_data_is_read_only_from_beside_the_model(tmp_path):
    net, y = conv_net()
    path = tmp_path / "my model" / "net.onnx"
    path.parent.mkdir()
    onnx.save(net.model(y), path, save_as_external_data=True, location="net.data", size_threshold=0)
    net.check(y, graph=load(path))

    data = path.with_suffix(".data")
    outside = data.rename(tmp_path / "net.data")
    with pytest.raises(InputError, match=r"cannot be read\. Copy it beside the model"):
        load(path)
    data.write_bytes(outside.read_bytes()[:50])
    with pytest.raises(InputError, match="truncated"):
        load(path)
    model = onnx.load(path, load_external_data=False)
    for location in ("../net.data", str(outside)):
        model.graph.initializer[0].external_data[0].value = location
        with pytest.raises(InputError, match="outside its folder"):
            read(model.SerializeToString(), path)


def test_all_problems_are_listed_at_once():
    net = Net()
    x = net.image()
    outputs = [
        net.node("Relu", net.node("Loop", net.node("NonZero", x))),
        net.node("example.Unknown", x),
        net.node("AveragePool", x, kernel_shape=[2, 2], dilations=[2, 2]),
        net.node("Resize", x, "", [1.0, 1.0, 0.5, 0.5], mode="linear", antialias=1),
        net.node("Reshape", x, [5, -1]),
        net.node("ConstantOfShape", [2**20, 2**20]),
    ]
    with pytest.raises(InputError) as raised:
        net.graph(*outputs)
    lines = str(raised.value).splitlines()[1:]
    expected = ["processing", "unrolled", "--plugin", "Dilated", "antialias", "not valid", "limit"]
    assert len(lines) == len(expected)
    assert all(words in line and " in '" in line for words, line in zip(expected, lines, strict=True))


def test_a_product_of_raw_integers_is_told_the_cure():
    net = Net()
    with pytest.raises(InputError, match="only after a DynamicQuantizeLinear"):
        net.graph(net.node("MatMulInteger", net.input(data=np.ones((1, 3), np.uint8)), np.ones((3, 2), np.uint8)))


def test_a_damaged_file_never_gives_a_traceback():
    net, y = conv_net()
    y = net.qdq(net.node("Flatten", net.node("MaxPool", y, kernel_shape=[2, 2], strides=[2, 1])))
    whole, rng, refused = net.model(y).SerializeToString(), np.random.default_rng(0), 0
    for place in range(1, len(whole)):
        for contents in (whole[:place], whole[:place] + rng.bytes(1) + whole[place + 1 :]):
            try:
                read(contents)
            except InputError:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(("domain", "newest"), [("", NEWEST_OPSET), ("com.microsoft", 1)])
def test_a_newer_opset_is_warned_of(domain, newest, tmp_path):
    net = Net()
    model, path = net.model(net.node("com.microsoft.Gelu", net.image())), tmp_path / "net.onnx"
    (entry,) = (each for each in model.opset_import if each.domain == domain)
    for entry.version in newest, newest + 1:
        path.write_bytes(model.SerializeToString())
        for notes in aotc.compile(path, target="host", output=tmp_path).notes, aotc.run(path, net.feeds).notes:
            assert any(f"opset {entry.version}, and aotc knows" in note for note in notes) == (entry.version > newest)


@pytest.mark.parametrize("code", ["qonnx.custom_op.general.Quant", "finn.custom_op.general.MultiThreshold"])
def test_qonnx_is_told_the_export_that_works(code, tmp_path):
    net, path = Net(), tmp_path / "net.onnx"
    y = net.node("Conv", net.node(code, net.input(1, 4, 3, 3), 0.1, 0.0, 8.0), net.floats(2, 4, 1, 1))
    path.write_bytes(net.model(y).SerializeToString())
    for options in {}, {"calibrate": tmp_path / "data.npy"}:
        with pytest.raises(InputError, match=r"QONNX.*export_onnx_qcdq"):
            aotc.compile(path, target="host", output=tmp_path, **options)
    assert "QONNX" in load_outline(path, {}).layers[0].problem


def test_an_unnamed_node_goes_by_the_first_output_that_it_has(tmp_path):
    net, path = Net(), tmp_path / "net.onnx"
    _, last = net.node("RNN", net.image(3, 1, 2), net.floats(1, 4, 2), net.floats(1, 4, 4), hidden_size=4, outputs=2)
    net.nodes[-1].name = net.nodes[-1].output[0] = ""
    path.write_bytes(net.model(last).SerializeToString())
    assert load(path).nodes[-1].label == load_outline(path, {}).layers[-1].name == last
