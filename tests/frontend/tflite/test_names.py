import pytest
from ai_edge_litert import schema_py_generated as schema

from aotc.frontend.tflite.names import layer_name
from aotc.frontend.tflite.reader import read_model
from tests.support.tflite_models import TfliteModel


@pytest.mark.parametrize(
    ("code", "output", "weights", "expected"),
    [
        ("CONV_2D", "m/act/Relu;m/conv_1/BiasAdd/ReadVariableOp/resource;m/conv_4/Conv2D", "w", "conv_1"),
        ("CONV_2D", "m/re_lu/Relu6;m/dw_3/depthwise;m/conv_2/Conv2D1", "w", "conv_2"),
        ("CONV_2D", "m/block/bn/batchnorm/add_1;m/block/conv/convolution", "w", "block/conv"),
        ("FULLY_CONNECTED", "StatefulPartitionedCall_1:0", "m/dense/MatMul", "dense"),
        ("FULLY_CONNECTED", "Identity_int8", "arith.constant3", "fully_connected#0"),
        ("ADD", "m/add_2/Add;m/other/Squeeze", "w", "add_2"),
        ("ADD", "m/StatefulPartitionedCall/sum/Add", "w", "sum"),
        ("ADD", "functional_1/Add_3", "w", "Add_3"),
        ("SLICE", "__main__.Net/torch.nn.modules.rnn.GRU_rnn;11", "w", "GRU_rnn"),
        ("TANH", "__main__.Net;;__main__.Net/torch.nn.modules.linear.Linear_first;", "w", "Linear_first"),
        ("ADD", "__main__.make.<locals>.Net;3", "w", "Net"),
        ("CONV_2D", "a.Net/b.Block_stem/nn.ReLU_2;;a.Net/b.Block_stem/nn.Conv2d_0;1", "w", "Block_stem/Conv2d_0"),
        ("ADD", "model/tf.math.add/Add;model/tf.nn.relu/Relu", "w", "tf.math.add"),
        ("ADD", "residual", "w", "residual"),
    ],
)
def test_layers_have_the_user_s_names(code, output, weights, expected):
    model = TfliteModel()
    model.op(code, [model.input((1,)), model.constant([1], name=weights)], model.tensor(name=output))
    assert layer_name(read_model(model.contents()).operators[0], 0) == expected


def test_signature_names_go_with_their_tensors_in_the_model_s_order():
    model = TfliteModel()
    inputs = [model.input((2,), scale=0.1, name=f"serving_default_x{index}:0") for index in range(2)]
    outputs = [model.op("REVERSE_V2", [x, model.constant([0])], model.like(x)) for x in inputs]
    assert [x.name for x in model.graph().inputs] == ["x0", "x1"]

    def entry(name, tensor):
        return schema.TensorMapT(name, tensor)

    names = [entry("audio", inputs[1]), entry("image", inputs[0])], [entry("a", outputs[1]), entry("b", outputs[0])]
    model.root.signatureDefs = [schema.SignatureDefT(*names, "serving_default")]
    graph = model.graph()
    assert ([x.name for x in graph.inputs], list(graph.outputs)) == (["image", "audio"], ["b", "a"])
