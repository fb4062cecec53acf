"""Even rounding, against unoptimised ONNX Runtime: within one step, and nearly always equal."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from aotc.ir import DType, Quant, TensorType, Value
from aotc.ops.binary import Add, Affine, Mul, Prelu, Sub
from aotc.ops.conversion import Dequantize, Quantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.matmul import MatMul
from aotc.ops.pool import AveragePool
from aotc.ops.reduction import Mean, Sum
from aotc.ops.reference import apply
from aotc.ops.resample import Coordinates, GridSample, Interpolation, Outside, Resize, Snap
from aotc.ops.softmax import Softmax
from aotc.ops.tail import Requantize
from aotc.ops.transposed import ConvTranspose
from aotc.ops.window import Layout
from tests.support.quantization import broadcast_source, quantization
from tests.support.tflite_models import random_array, rngs

few = settings(max_examples=12)
EVEN = Rounding.EVEN


def quantized(rng, shape, reach=8):
    _, scale, zero_point = quantization(rng, "uint8", reach)
    return Value(
        TensorType(tuple(shape), DType.UINT8, Quant.per_tensor(scale, zero_point)), random_array(rng, shape, "uint8")
    )


def plain(data):
    return Value(TensorType(data.shape, DType(data.dtype.name)), data)


def result(rng, reach=8):
    return dict(zip(("scale", "zero_point"), quantization(rng, "uint8", reach)[1:], strict=True))


def run(operator, inputs, **attributes):
    """An input is an array, or None to leave it out."""
    names = ["" if data is None else f"x{index}" for index, data in enumerate(inputs)]
    constants = [numpy_helper.from_array(data, name) for name, data in zip(names, inputs, strict=True) if name]
    node = helper.make_node(operator, names, ["y"], **attributes)
    graph = helper.make_graph([node], "test", [], [helper.make_empty_tensor_value_info("y")], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})[0]


def parameters(type):
    return [np.array(type.scale, np.float32), np.array(type.zero_point, type.dtype.numpy)]


def real(x):
    return run("DequantizeLinear", [x.data, *parameters(x.type)])


def assert_close(got, expected, share=0.01):
    """`expected` is in floats. At most `share` of the elements, and two more, may differ."""
    errors = got.data.astype(int) - run("QuantizeLinear", [expected, *parameters(got.type)])
    assert got.data.shape == expected.shape
    assert np.abs(errors).max() <= 1
    assert np.count_nonzero(errors) <= 2 + share * errors.size


@few
@given(rngs)
def test_quantize_and_dequantize_are_exact(rng):
    x = quantized(rng, (999,))
    np.testing.assert_array_equal(apply(Dequantize(), x)[0].data, real(x))
    ties = ((np.arange(-300, 300) + 0.5) * x.type.scale).astype(np.float32)
    op = Quantize(scale=x.type.scale, zero_point=x.type.zero_point, dtype=DType.UINT8, rounding=EVEN)
    np.testing.assert_array_equal(apply(op, plain(ties))[0].data, run("QuantizeLinear", [ties, *parameters(x.type)]))


@pytest.mark.parametrize(("op", "operator"), [(Add, "Add"), (Sub, "Sub"), (Mul, "Mul"), (Prelu, "PRelu")])
@few
@given(rngs)
def test_binary(op, operator, rng):
    a, b = quantized(rng, (3, 20, 30)), quantized(rng, broadcast_source(rng, (3, 20, 30)), 2)
    assert_close(apply(op(rounding=EVEN, **result(rng)), a, b)[0], run(operator, [real(a), real(b)]), share=0.001)


@few
@given(rngs)
def test_affine(rng):
    x, y = quantized(rng, (99, 7)), quantized(rng, (99, 7))
    gains, offsets = rng.normal(size=(2, 7)).astype(np.float32)
    op, *constants = Affine.between(x.type, y.type, gains, offsets)
    assert_close(apply(op, x, *map(plain, constants))[0], real(x) * gains + offsets, share=0)


@pytest.mark.parametrize(("op", "operator"), [(Sum, "ReduceSum"), (Mean, "ReduceMean")])
@few
@given(rngs, st.sets(st.integers(0, 3), min_size=1).map(tuple), st.booleans())
def test_reduction(op, operator, rng, axes, keep_dims):
    x = quantized(rng, (3, 7, 5, 9))
    got = apply(op(axes=axes, keep_dims=keep_dims, rounding=EVEN, **result(rng, 30)), x)[0]
    assert_close(got, run(operator, [real(x), np.array(axes)], keepdims=keep_dims), share=0)


@settings(max_examples=30)
@given(rngs, st.integers(1, 2), st.booleans(), st.booleans())
def test_average_pool(rng, rank, counts_padding, ceil_mode):
    size, strides, source = rng.integers(2, 5, rank), rng.integers(1, 3, rank), rng.integers(5, 12, rank)
    padding, x = rng.integers(size // 2 + 1, size=(2, rank)), quantized(rng, (1, 9, *source.tolist()))
    geometry = {"kernel_shape": size.tolist(), "strides": strides.tolist(), "pads": padding.ravel().tolist()}
    expected = run("AveragePool", [real(x)], count_include_pad=counts_padding, ceil_mode=ceil_mode, **geometry)
    after = np.maximum(padding[1], (np.array(expected.shape[2:]) - 1) * strides + size - source - padding[0])
    op = AveragePool(
        size=tuple(size),
        strides=tuple(strides),
        padding=tuple(zip(padding[0], after, strict=True)),
        counted_padding=tuple(zip(*padding, strict=True)) if counts_padding else (),
        layout=Layout.NCHW,
        rounding=EVEN,
        **result(rng),
    )
    assert_close(apply(op, x)[0], expected, share=0)


@few
@given(rngs, st.integers(-3, 2), st.sampled_from([1 / 255, 1 / 256, 0.001]), st.sampled_from([0.1, 4, 50]))
def test_softmax(rng, axis, scale, reach):
    x = quantized(rng, (3, 10, 300), reach)
    op = Softmax(axis=axis, dtype=DType.UINT8, rounding=EVEN, scale=float(np.float32(scale)))
    assert_close(apply(op, x)[0], run("Softmax", [real(x)], axis=axis), share=0.002)


@pytest.mark.parametrize("coordinates", Coordinates)
@pytest.mark.parametrize(
    ("interpolation", "snap", "nearest_mode"),
    [
        (Interpolation.NEAREST, Snap.FLOOR, "floor"),
        (Interpolation.NEAREST, Snap.CEIL, "ceil"),
        (Interpolation.NEAREST, Snap.HALF_DOWN, "round_prefer_floor"),
        (Interpolation.NEAREST, Snap.HALF_UP, "round_prefer_ceil"),
        (Interpolation.LINEAR, Snap.EVEN, "floor"),
        (Interpolation.CUBIC, Snap.EVEN, "floor"),
    ],
)
@settings(max_examples=8)
@given(rngs, st.booleans())
def test_resize(interpolation, snap, nearest_mode, coordinates, rng, by_factors):
    x, is_nearest = quantized(rng, (1, 8, 7, 9)), interpolation is Interpolation.NEAREST
    factors = rng.choice([0.15, 0.5, 1.3, 1.5, 1.7, 2, 3], 2).astype(np.float32)
    target = (
        [np.append([1, 1], factors).astype("f4")] if by_factors else [None, np.append([1, 8], rng.integers(1, 30, 2))]
    )
    modes = {"mode": interpolation, "coordinate_transformation_mode": coordinates, "nearest_mode": nearest_mode}
    expected = run("Resize", [real(x), None, *target], **{name: str(mode) for name, mode in modes.items()})
    op = Resize(
        size=expected.shape[2:],
        factors=tuple(factors.tolist()) if by_factors else (),
        interpolation=interpolation,
        coordinates=coordinates,
        snap=snap,
        layout=Layout.NCHW,
        **({} if is_nearest else result(rng)),
    )
    assert_close(apply(op, x)[0], expected, share=0 if is_nearest else 0.01)


@pytest.mark.parametrize("outside", Outside)
@pytest.mark.parametrize("interpolation", [Interpolation.NEAREST, Interpolation.LINEAR])
@settings(max_examples=6)
@given(rngs, st.booleans())
def test_grid_sample(interpolation, outside, rng, aligns):
    x, grid = quantized(rng, (2, 4, 7, 9)), rng.normal(0, 1.5, (2, 10, 8, 2)).astype(np.float32)
    op = GridSample(
        interpolation=interpolation, outside=outside, align_corners=aligns, layout=Layout.NCHW, **result(rng)
    )
    expected = run(
        "GridSample", [real(x), grid], mode=str(interpolation), padding_mode=str(outside), align_corners=aligns
    )
    assert_close(apply(op, x, plain(grid))[0], expected, share=0)


@few
@given(rngs)
def test_matmul(rng):
    a, b = quantized(rng, (2, 1, 9, 13), 1), quantized(rng, (3, 13, 11), 1)
    assert_close(apply(MatMul(rounding=EVEN, **result(rng)), a, b)[0], run("MatMul", [real(a), real(b)]), share=0)


@few
@given(rngs, st.integers(1, 2), st.integers(1, 2))
def test_transposed_convolution(rng, rank, groups):
    strides, dilations, size = rng.integers(1, 4, rank), rng.integers(1, 3, rank), rng.integers(1, 5, rank).tolist()
    padding, extra = rng.integers(0, 2, (2, rank)), rng.integers(strides)
    x, weights = quantized(rng, (1, 3 * groups, *[5] * rank), 1), quantized(rng, (2 * groups, 3, *size), 1)
    crop = tuple(zip(padding[0].tolist(), (padding[1] - extra).tolist(), strict=True))
    op = ConvTranspose(strides=tuple(strides), dilations=tuple(dilations), crop=crop, layout=Layout.NCHW)
    got = apply(Requantize(dtype=DType.UINT8, rounding=EVEN, **result(rng)), *apply(op, x, weights))[0]
    inputs_first = real(weights).reshape(groups, 2, 3, *size).swapaxes(1, 2).reshape(-1, 2, *size)
    lists = {"strides": strides, "dilations": dilations, "pads": padding.ravel(), "output_padding": extra}
    geometry = {name: values.tolist() for name, values in lists.items()}
    assert_close(got, run("ConvTranspose", [real(x), inputs_first], group=groups, **geometry), share=0)
