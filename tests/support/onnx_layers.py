"""One small ONNX layer of each kind. Each takes a `Net`, and gives its result's name."""

import numpy as np
from onnx import TensorProto

from tests.support.onnx_models import Net

MS, ML = "com.microsoft", "ai.onnx.ml"


def conv(n, x=None, filters=5, **attributes):
    return n.node("Conv", x or n.image(), n.weights(filters, 4, 3, 3, axis=0), n.floats(filters), **attributes)


def batch_norm(n, x, channels):
    return n.node("BatchNormalization", x, *n.floats(3, channels), n.floats(channels) ** 2 + 0.5)


def resize(factors=(1, 1, 1.7, 1.3), **attributes):
    return lambda n: n.node("Resize", n.image(), "", np.array(factors, np.float32), **attributes)


def on_image(code, *constants, **attributes):
    return lambda n: n.node(code, n.image(), *constants, **attributes)


def fake_quantized(n, weights):
    scales, points = np.abs(weights).max((1, 2, 3)) / 127, np.zeros(len(weights), np.int8)
    return n.node("DequantizeLinear", n.node("QuantizeLinear", weights, scales, points, axis=0), scales, points, axis=0)


def flatten_by_shape(n, x):
    batch = n.node("Unsqueeze", n.node("Gather", n.node("Shape", x), 0), [0])
    nothing = n.node("Slice", n.node("Shape", x), [0], [0])
    return n.node("Reshape", x, n.node("Concat", nothing, batch, n.node("Constant", value_ints=[-1]), axis=0))


def silu(n, x):
    return n.node("Mul", x, n.node("Sigmoid", x))


def group_norm(n, x=None):
    groups = n.node("InstanceNormalization", n.node("Reshape", x or n.image(), [1, 2, -1]), np.ones(2), np.zeros(2))
    return n.node("Mul", n.node("Reshape", groups, [1, 4, 7, 6]), n.floats(4, 1, 1))


def recurrent(code, gates, result=0, **attributes):
    def layer(n):
        ways = 1 + (attributes.get("direction") == "bidirectional")
        weights = (0.4 * n.floats(ways, *shape) for shape in [(gates * 5, 3), (gates * 5, 5), (gates * 10,)])
        inputs = n.image(4, 2, 3), *weights, "", n.floats(ways, 2, 5)
        return n.node(code, *inputs, hidden_size=5, outputs=2 + (code == "LSTM"), **attributes)[result]

    return layer


def pipeline(n):
    x = n.node(f"{ML}.Imputer", n.image(2, 4), imputed_value_floats=[0.5], replaced_value_float=0.0)
    x = n.node(f"{ML}.Scaler", n.node(f"{ML}.ArrayFeatureExtractor", x, [3, 0]), offset=[1.0, 2.0], scale=[2.0, 0.5])
    weights = {"coefficients": n.floats(6).tolist(), "intercepts": n.floats(3).tolist()}
    _, scores = n.node(f"{ML}.LinearClassifier", x, outputs=2, classlabels_strings=list("abc"), **weights)
    return n.node(f"{ML}.Normalizer", scores, norm="L2")


INTEGER_LAYERS = {
    "conv": lambda n: conv(n, pads=[0, 1, 2, 1], strides=[2, 1], dilations=[1, 2]),
    "conv same upper": lambda n: conv(n, auto_pad="SAME_UPPER", strides=[2, 2]),
    "conv same lower": lambda n: conv(n, auto_pad="SAME_LOWER", strides=[2, 2]),
    "conv relu6": lambda n: n.node("Clip", conv(n), 0.0, 0.6),
    "conv batch norm relu pool": lambda n: n.node(
        "MaxPool", n.node("Relu", batch_norm(n, conv(n), 5)), kernel_shape=[2, 2]
    ),
    "conv asymmetric": lambda n: n.node("Conv", n.image(), n.weights(6, 2, 3, 2, axis=0, asymmetric=True), group=2),
    "conv uint8 weights": lambda n: n.node("Conv", n.image(), n.weights(3, 4, 1, 1, dtype=np.uint8, asymmetric=True)),
    "conv fake quantized": lambda n: n.node("Conv", n.image(), fake_quantized(n, n.floats(3, 4, 2, 2))),
    "conv 1-D": lambda n: n.node("Conv", n.image(2, 3, 9), n.weights(4, 3, 3), pads=[4, 0], dilations=[2]),
    "conv unsqueezed weights": lambda n: n.node(
        "Conv", n.image(), n.node("Unsqueeze", n.weights(2, 4, 3, axis=0), [2])
    ),
    "conv of a function": lambda n: conv(n, silu(n, n.image())),
    "transposed": lambda n: n.node(
        "ConvTranspose",
        *(n.image(), n.weights(4, 3, 3, 3, axis=1), n.floats(6)),
        strides=[2, 3],
        pads=[1, 0, 1, 2],
        output_padding=[1, 2],
        group=2,
    ),
    "transposed same": lambda n: n.node(
        "ConvTranspose", n.image(), n.weights(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"
    ),
    "transposed to a size": lambda n: n.node(
        "ConvTranspose", n.image(), n.weights(4, 1, 3, 3, axis=0), strides=[2, 2], output_shape=[14, 10], group=4
    ),
    "gemm": lambda n: n.node(
        "Gemm", n.image(9, 3), n.weights(9, 7, axis=1), n.floats(1, 7), transA=1, alpha=0.5, beta=2.0
    ),
    "flatten gemm": lambda n: n.node("Gemm", flatten_by_shape(n, n.image()), n.weights(30, 168, axis=0), transB=1),
    "matmul add": lambda n: n.node("Add", n.floats(5), n.node("MatMul", n.image(), n.weights(6, 5, axis=1))),
    "matmul of activations": lambda n: n.node("MatMul", n.image(), n.qdq(n.input(4, 6, 3), np.int8)),
    "matmul of a vector": lambda n: n.node("MatMul", n.image(), n.weights(6)),
    "max pool ceil": on_image("MaxPool", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 0, 1], ceil_mode=1),
    "max pool dilated": on_image("MaxPool", kernel_shape=[2, 2], dilations=[2, 3], pads=[1, 0, 1, 0]),
    "average pool": on_image("AveragePool", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    "average pool ceil": on_image(
        "AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1
    ),
    "global average": on_image("GlobalAveragePool"),
    "global max": on_image("GlobalMaxPool"),
    "mean of a function": lambda n: n.node("ReduceMean", n.node("HardSwish", n.image()), [-1], keepdims=0),
    "sum": on_image("ReduceSum", [1, 3]),
    "min": on_image("ReduceMin", [2], keepdims=0),
    "softmax": on_image("Softmax", axis=1),
    "layer norm": lambda n: n.node("LayerNormalization", n.image(), n.floats(6), n.floats(6)),
    "layer norm of images": lambda n: n.node("LayerNormalization", n.image(), n.floats(7, 6), axis=2, epsilon=0.3),
    "instance norm": lambda n: n.node("InstanceNormalization", n.image(), n.floats(4), n.floats(4)),
    "group norm as PyTorch has it": group_norm,
    "unit length": on_image("LpNormalization", axis=1),
    "einsum of attention": lambda n: n.node("Einsum", n.image(), n.image(1, 4, 5, 6), equation="bhid,bhjd->bhij"),
    "einsum of weights": lambda n: n.node("Einsum", n.image(), n.weights(3, 6), equation="...i, oi"),
    "einsum of one": on_image("Einsum", equation="nchw->wnc"),
    "batch norm": lambda n: batch_norm(n, n.image(), 4),
    "normalize": lambda n: n.node("Div", n.node("Sub", n.image(), n.floats(4, 1, 1)), n.floats(4, 1, 1) ** 2 + 1),
    "one minus": lambda n: n.node("Sub", 1.0, n.image()),
    "add relu": lambda n: n.node("Relu", n.node("Add", n.image(), n.image())),
    "add constant": lambda n: n.node("Add", n.image(), n.weights(6)),
    "sub": lambda n: n.node("Sub", n.image(4, 1, 1), n.image()),
    "mul": lambda n: n.node("Mul", n.image(), n.image(1, 4, 1, 1)),
    "prelu": lambda n: n.node("PRelu", n.image(), n.weights(4, 1, 1)),
    "prelu with float slopes": lambda n: n.node("PRelu", n.image(), n.floats(4, 1, 1)),
    "pool of prelu": lambda n: n.node(
        "AveragePool", n.node("PRelu", n.image(), n.floats(4, 1, 1)), kernel_shape=[2, 2]
    ),
    "pools of prelu": lambda n: n.node(
        "AveragePool",
        n.node("MaxPool", n.node("PRelu", n.image(), n.floats(4, 1, 1)), kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        kernel_shape=[2, 2],
    ),
    "mean of a sum": lambda n: n.node("ReduceMean", n.node("Add", n.image(), n.image()), [1]),
    "gate": lambda n: n.node("Mul", n.node("HardSigmoid", n.image(4, 1, 1)), n.image()),
    "gather nd": on_image("GatherND", [[[0, 1], [0, -1]], [[0, 0], [0, 2]]]),
    "max": lambda n: n.node("Max", n.image(), n.image(6), 0.25),
    "silu": lambda n: silu(n, n.image()),
    "square": on_image("Pow", 2.0),
    **{code: on_image(code) for code in ("Tanh", "HardSigmoid", "LeakyRelu", "Elu", "Softplus", "Mish", "Erf", "Abs")},
    **{code: on_image(code) for code in ("Celu", "Selu", "Shrink", "Softsign", "ThresholdedRelu")},
    "concat": lambda n: n.node("Concat", n.image(), n.image(1, 2, 7, 6), n.floats(1, 1, 7, 6), axis=1),
    "split": lambda n: n.node("Mul", *n.node("Split", n.image(), axis=1, num_outputs=2, outputs=2)),
    "slice": on_image("Slice", [-1, 1], [-99, 2**62], [2, -1], [-2, 2]),
    "gather one": on_image("Gather", -2, axis=2),
    "gather": on_image("Gather", [3, 0, 0], axis=1),
    "pad": on_image("Pad", [0, 0, 1, -1, 0, 1, 0, 2]),
    "pad value": on_image("Pad", [1, 2], 9.0, [-1]),
    "pad reflect": on_image("Pad", [0, 0, 2, 1, 0, 0, 1, 1], mode="reflect"),
    "pad edge": on_image("Pad", [0, 0, 2, 1, 0, 0, 1, 1], mode="edge"),
    "pad wrap": on_image("Pad", [0, 0, 2, 1, 0, 0, 0, 3], mode="wrap"),
    "scatter nd": lambda n: n.node("ScatterND", n.image(), [[0, 3], [0, 1]], n.image(2, 7, 6)),
    "product": on_image("ReduceProd", [1], keepdims=0),
    "l1 norm": on_image("ReduceL1", [1]),
    "expand": lambda n: n.node("Expand", n.image(4, 1, 3), [2, 1, 5, 1]),
    "tile": on_image("Tile", [1, 2, 1, 3]),
    "pixel shuffle": lambda n: n.node("DepthToSpace", n.image(1, 12, 2, 3), blocksize=2, mode="CRD"),
    "depth to space": lambda n: n.node("DepthToSpace", n.image(1, 12, 2, 3), blocksize=2),
    "space to depth": lambda n: n.node("SpaceToDepth", n.image(1, 3, 4, 6), blocksize=2),
    "nearest": resize(),
    "nearest floor": resize(nearest_mode="floor", coordinate_transformation_mode="asymmetric"),
    "nearest NHWC": resize((1, 2, 2, 1)),
    "linear": resize(mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
    "cubic": resize(mode="cubic", coordinate_transformation_mode="align_corners"),
    "linear 1-D to a size": lambda n: n.node("Resize", n.image(1, 3, 8), "", "", [1, 3, 13], mode="linear"),
    "grid sample": lambda n: n.node("GridSample", n.image(), n.input(1, 5, 4, 2), padding_mode="reflection"),
}

FLOAT_LAYERS = {
    "conv sigmoid": lambda n: n.node("Sigmoid", conv(n)),
    "log softmax": on_image("LogSoftmax"),
    "layer norm of floats": lambda n: n.node("LayerNormalization", n.input(2, 6), n.floats(6), n.floats(6)),
    "rnn": recurrent("RNN", 1, activations=["Relu"]),
    "gru": recurrent("GRU", 3, direction="reverse"),
    "gru as PyTorch has it": recurrent("GRU", 3, linear_before_reset=1),
    "lstm": recurrent("LSTM", 4),
    "bidirectional lstm": recurrent("LSTM", 4, direction="bidirectional"),
    "last hidden state": recurrent("LSTM", 4, result=1),
    "last cell state": recurrent("LSTM", 4, result=2, direction="bidirectional"),
    "float weights": lambda n: n.node("Gemm", n.image(2, 8), n.floats(8, 9), n.input(9), beta=0.5),
    "float convolution": lambda n: n.node("Conv", n.image(), n.floats(6, 2, 3, 3), n.floats(6), group=2),
    "float transposed": lambda n: n.node("ConvTranspose", n.image(), n.floats(4, 3, 2, 2), n.floats(3), strides=[2, 2]),
    "transposed abs": lambda n: n.node("Abs", n.node("ConvTranspose", n.image(), n.weights(4, 3, 2, 2, axis=1))),
    "run-time bias": lambda n: n.node("Conv", n.image(), n.weights(3, 4, 1, 1), n.input(3)),
    "where": lambda n: n.node("Where", n.node("Not", n.node("Less", n.image(), n.image())), n.image(), 0.5),
    "mean of tensors": lambda n: n.node("Mean", n.image(), n.image(6)),
    "log sum exp": on_image("ReduceLogSumExp", [1, 3], keepdims=0),
    "running total": on_image("CumSum", -2, exclusive=1, reverse=1),
    "scikit-learn": pipeline,
    "l2 norm": on_image("ReduceL2", [1]),
    "not a number": lambda n: n.node("Where", n.node("IsNaN", n.node("Sqrt", n.input(4, 7, 6))), 2.0, n.image()),
    "divide": lambda n: n.node("Div", n.image(), n.node("Exp", n.image())),
}


def quantized_input(n, *shape):
    return n.quantize(n.input(*shape or (1, 4, 7, 6)))


def bias(n, count):
    return n.rng.integers(-3000, 3000, count, np.int32)


# Each takes the net, and the scale and zero point of the result.
QOPERATORS = {
    "conv": lambda n, *y: n.node(
        "QLinearConv", *quantized_input(n), *n.stored_weights(5, 4, 3, 3, axis=0), *y, bias(n, 5)
    ),
    "matmul": lambda n, *y: n.node("QLinearMatMul", *quantized_input(n), *n.stored_weights(6, 5, axis=1), *y),
    "gemm": lambda n, *y: n.node(
        f"{MS}.QGemm", *quantized_input(n, 3, 9), *n.stored_weights(7, 9, axis=0), bias(n, 7), *y, transB=1, alpha=0.7
    ),
    "add": lambda n, *y: n.node(f"{MS}.QLinearAdd", *quantized_input(n), *quantized_input(n, 6), *y),
    "mul": lambda n, *y: n.node(f"{MS}.QLinearMul", *quantized_input(n), *quantized_input(n), *y),
    "concat": lambda n, *y: n.node(f"{MS}.QLinearConcat", *y, *quantized_input(n), *quantized_input(n), axis=2),
    "average pool": lambda n, *y: n.node(f"{MS}.QLinearAveragePool", *quantized_input(n), *y, kernel_shape=[3, 2]),
    "ceil pool": lambda n, *y: n.node(
        f"{MS}.QLinearAveragePool",
        *quantized_input(n),
        *y,
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1, 1, 1, 1],
        ceil_mode=1,
        count_include_pad=1,
    ),
    "global": lambda n, *y: n.node(f"{MS}.QLinearGlobalAveragePool", *quantized_input(n), *y, channels_last=1),
    "leaky relu": lambda n, *y: n.node(f"{MS}.QLinearLeakyRelu", *quantized_input(n), *y, alpha=0.2),
    "sigmoid": lambda n, *y: n.node(f"{MS}.QLinearSigmoid", *quantized_input(n), *y),
    "softmax": lambda n, _, point: n.node(
        f"{MS}.QLinearSoftmax",
        *quantized_input(n),
        1 / 256,
        point.dtype.type(np.iinfo(point.dtype).min),
        axis=1,
        opset=13,
    ),
}


def whole_numbers(n, *shape):
    """Spanning 0 to 255 from a zero point of 100, which a dynamic quantize keeps exactly."""
    data = n.rng.integers(0, 256, shape)
    data.flat[:2] = 0, 255
    return n.input(data=np.float32(data - 100) / 64)


def dynamic(n, code, x, weights, **attributes):
    (data, scales, points), (stored, scale, point) = weights, n.node("DynamicQuantizeLinear", x, outputs=3)
    sums = n.node("Cast", n.node(code, stored, data, point, points, **attributes), to=TensorProto.FLOAT)
    return n.node("Mul", sums, n.node("Mul", scale, scales))


def scaled_matmul(n):
    stored, scale, point = n.node("DynamicQuantizeLinear", whole_numbers(n, 3, 6), outputs=3)
    data, scales, points = n.stored_weights(6, 5, axis=1)
    return n.node(f"{MS}.MatMulIntegerToFloat", stored, data, scale, scales, point, points, n.floats(5))


def in_blocks(n, *points):
    weights = n.rng.integers(0, 256, (5, 3, 8), np.uint8), n.floats(15), *points
    return n.node(f"{MS}.MatMulNBits", n.input(2, 40), *weights, K=40, N=5, bits=4, block_size=16)


def dequantized_blocks(n):
    stored, points = (n.rng.integers(-99, 99, (rows, 5), np.int8) for rows in (7, 2))
    weights = n.node("DequantizeLinear", stored, n.floats(2, 5), points, axis=0, block_size=4)
    return n.node("MatMul", n.input(2, 7), weights)


def half(n, *shape):
    return n.node("Cast", n.floats(*shape).astype(np.float16), to=TensorProto.FLOAT)


UNSIGNED = {"dtype": np.uint8, "asymmetric": True}
NARROW_WEIGHTS = {
    "dynamic matmul": lambda n: dynamic(
        n, "MatMulInteger", whole_numbers(n, 3, 6), n.stored_weights(6, 5, axis=1, **UNSIGNED)
    ),
    "dynamic conv": lambda n: dynamic(
        n, "ConvInteger", whole_numbers(n, 1, 2, 5, 5), n.stored_weights(3, 2, 3, 3, **UNSIGNED), pads=[1] * 4
    ),
    "fused dynamic matmul": lambda n: n.node(
        f"{MS}.DynamicQuantizeMatMul", whole_numbers(n, 3, 6), *n.stored_weights(6, 5, axis=1, **UNSIGNED), n.floats(5)
    ),
    "dynamic pair": lambda n: n.node(
        "DequantizeLinear", *n.node("DynamicQuantizeLinear", whole_numbers(n, 9), outputs=3)
    ),
    "scaled matmul": scaled_matmul,
    "weights only": lambda n: conv(n, n.node("Tanh", conv(n, n.input(1, 4, 7, 6), filters=4))),
    "embedding": lambda n: n.node(
        "MatMul", n.node("Tanh", n.node("Gather", n.weights(9, 6), n.input(data=np.arange(4)))), n.weights(6, 5)
    ),
    "blocks of 4 bits": in_blocks,
    "blocks with zero points": lambda n: in_blocks(n, n.rng.integers(0, 256, 10, np.uint8)),
    "dequantized blocks": dequantized_blocks,
    "float16": lambda n: n.node("Conv", n.input(1, 4, 7, 6), half(n, 5, 4, 3, 3), half(n, 5)),
}


def seed_models():
    """Each layer as a file."""

    def file(layer):
        net = Net()
        return net.model(layer(net)).SerializeToString()

    layers = [lambda n, each=each: n.qdq(each(n)) for each in (INTEGER_LAYERS | FLOAT_LAYERS).values()]
    layers += [lambda n, each=each: each(n, np.float32(0.021), np.uint8(100)) for each in QOPERATORS.values()]
    return list(map(file, [*layers, *NARROW_WEIGHTS.values()]))
