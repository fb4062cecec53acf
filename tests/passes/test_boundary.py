import numpy as np
import pytest

from aotc import InputError, Options
from aotc.compiler.pipeline import import_model
from aotc.frontend.text import parse
from aotc.ops.reference import evaluate
from tests.support.onnx_models import Net


@pytest.fixture
def saved(tmp_path):
    def save(net, *outputs):
        path = tmp_path / "net.onnx"
        path.write_bytes(net.model(*outputs).SerializeToString())
        return path

    return save


def conv(net, x):
    return net.qdq(net.node("Conv", x, net.weights(5, 4, 3, 3)))


def interface(model, **options):
    graph = import_model(model, Options(**options))
    return " ".join(str(tensor.type) for tensor in (*graph.inputs, *graph.outputs.values()))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_bytes_in_nhwc_stand_for_the_same_numbers(saved, dtype):
    net = Net()
    path = saved(net, conv(net, net.image()))
    options = Options(input_layout="nhwc", output_layout="NHWC", input_type=dtype, output_type=dtype)
    plain, adapted = import_model(path, Options()), import_model(path, options)
    (x,), (y,) = (each.type for each in adapted.inputs), (each.type for each in adapted.outputs.values())
    stored = net.rng.integers(0, 256, x.shape).astype(dtype)
    real = (x.scale * (stored.astype(float) - x.zero_point)).astype(np.float32)
    (want,), (got,) = evaluate(plain, [real.transpose(0, 3, 1, 2)]), evaluate(adapted, [stored])
    assert (str(x), str(y)) == (f"{dtype}[1,7,6,4]", f"{dtype}[1,5,4,5]")
    np.testing.assert_allclose(y.scale * (got.astype(float) - y.zero_point), want.transpose(0, 2, 3, 1), 1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
@pytest.mark.parametrize(("mean", "std"), [([120, 100, 140.5, 90], [60, 55, 70, 65.5]), ([127.5], [64])])
def test_a_mean_and_a_deviation_are_folded_in(saved, dtype, mean, std):
    net = Net()
    path = saved(net, net.image())
    adapted = import_model(path, Options(input_layout="nhwc", input_type=dtype, input_mean=mean, input_std=std))
    pixels = net.rng.integers(0, 256, (1, 7, 6, 4))
    real = ((pixels - np.array(mean)) / std).astype(np.float32).transpose(0, 3, 1, 2)
    (got,) = evaluate(adapted, [(pixels - 128 * (dtype == "int8")).astype(dtype)])
    np.testing.assert_array_equal(got, evaluate(import_model(path, Options()), [real])[0])


def test_only_images_change_when_no_name_is_given(saved):
    net = Net()
    y = net.qdq(net.node("GridSample", net.image(), net.input(1, 3, 5, 2)))
    outputs = y, net.qdq(net.node("Flatten", y)), net.qdq(net.node("ReduceSum", y, [2], keepdims=0))
    path = saved(net, *outputs)
    everything = {"input_layout": "nhwc", "output_layout": "nhwc", "input_type": "int8", "output_type": "int8"}
    assert interface(path, **everything) == "int8[1,7,6,4] float32[1,3,5,2] int8[1,3,5,4] int8[1,60] int8[1,5,4]"
    assert interface(path, output_type={outputs[1]: "uint8"}, output_layout=f"{y}=nhwc").endswith(
        "float32[1,3,5,4] uint8[1,60] float32[1,4,5]"
    )
    with pytest.raises(InputError, match="'in1' has no channel axis"):
        interface(path, input_layout="in1=nhwc")
    with pytest.raises(InputError, match=r"'in1' is float32.*no 8-bit form"):
        interface(path, input_type="in1=int8")


def test_a_model_that_is_already_nhwc_stays_so(saved):
    net = Net()
    y = conv(net, net.node("Transpose", net.image(1, 7, 6, 4), perm=[0, 3, 1, 2]))
    path = saved(net, net.node("Transpose", y, perm=[0, 2, 3, 1]))
    assert interface(path, input_layout="nhwc", output_layout="nhwc") == "float32[1,7,6,4] float32[1,5,4,5]"
    assert interface(path, input_layout="nchw", output_layout="nchw") == "float32[1,4,7,6] float32[1,5,5,4]"


def test_a_detectors_list_of_boxes_is_not_an_image(saved):
    net = Net()
    y = net.node("Reshape", net.node("Transpose", conv(net, net.image()), perm=[0, 2, 3, 1]), [1, -1, 2])
    assert interface(saved(net, y), output_layout="nhwc").endswith("float32[1,50,2]")


def test_without_a_telling_layer_the_format_decides(saved):
    net = Net()
    path = saved(net, net.qdq(net.node("Sigmoid", net.image())))
    assert interface(path, input_layout="nhwc", output_layout="nhwc") == "float32[1,7,6,4] float32[1,7,6,4]"
    graph = parse("aotc 1 input %x: int8[1,7,6,4] {scale=1} %y = relu(%x) output %y")
    assert interface(graph, input_layout="nhwc", output_layout="nchw") == "int8[1,7,6,4] int8[1,4,7,6]"
    assert interface(graph, input_type="float32", output_type="float32") == "float32[1,7,6,4] float32[1,7,6,4]"


def test_probabilities_that_the_model_leaves_in_float_get_256_steps(saved):
    net = Net()
    graph = import_model(saved(net, net.node("Softmax", net.image(1, 9))), Options(output_type="uint8"))
    (y,) = graph.outputs.values()
    assert (str(y.type), y.type.scale, y.type.zero_point) == ("uint8[1,9]", 1 / 256, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_layout": "hwc"}, "Unknown layout 'hwc'. Did you mean 'nhwc'"),
        ({"output_type": "int4"}, "Unknown type"),
        ({"input_type": "image=int8"}, "Unknown input 'image'.*in0"),
        ({"input_type": "int8"}, "add --input-mean and --input-std"),
        ({"output_type": "int8"}, "no 8-bit form"),
        ({"input_mean": "1,2"}, "has 4 channel"),
        ({"input_std": "0"}, "positive deviation"),
        ({"input_std": "nan"}, "not a list of numbers"),
        ({"input_shape": "1,-4"}, "not a shape"),
    ],
)
def test_wishes_that_cannot_be_met(saved, options, message):
    net = Net()
    with pytest.raises(InputError, match=message):
        interface(saved(net, net.node("Tanh", net.qdq(net.node("Exp", net.input(1, 4, 3, 3))))), **options)
