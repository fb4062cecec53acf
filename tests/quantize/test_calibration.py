"""aotc's own quantizer, held to ONNX Runtime's float results on cases that it has not seen."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import aotc
from aotc import BudgetError, InputError, builder
from aotc.compiler.pipeline import PASSES, run_passes
from aotc.data import read_cases
from aotc.frontend import load
from aotc.frontend.text import format_graph
from aotc.ir import DType, GraphBuilder, State, Tensor, TensorType
from aotc.ops.fused import stages_of
from aotc.ops.linear import Dense, Linear
from aotc.ops.matmul import MatMul
from aotc.ops.plain import Arithmetic, Operation
from aotc.ops.reference import evaluate
from aotc.quantize.calibration.batches import Sweep
from aotc.quantize.calibration.channels import spans
from aotc.quantize.calibration.equalizing import equalized
from aotc.quantize.calibration.normal_form import normal_form
from aotc.quantize.calibration.observing import survey
from tests.support.differential.networks import random_network
from tests.support.float_models import MODELS, FloatNet, build
from tests.support.onnx_models import run_onnx
from tests.support.running import assert_compiles_exactly


@pytest.fixture
def plain(tmp_path):
    return build("plain", tmp_path)


def results(graph, cases):
    return np.array([evaluate(graph, [x])[0] for x in cases], np.float64)


def held_out_decibels(model, graph):
    expected = model.expected(model.held_out)
    return 10 * np.log10(expected.var() / np.square(results(graph, model.held_out) - expected).mean())


def weighted(graph):
    return [node for node in graph.walk() if isinstance(node.op, Linear | MatMul) and node.inputs[1].is_constant]


def saved(net, output, folder):
    (path := folder / "net.onnx").write_bytes(net.model(output).SerializeToString())
    return path


@pytest.mark.parametrize("name", MODELS)
def test_each_weakness_is_overcome_in_8_bits(name, tmp_path):
    model = build(name, tmp_path)
    result = aotc.calibrate(model.path, model.typical)
    assert result and not result.quantization.warnings
    assert held_out_decibels(model, result.model) > 20
    assert {x.type.dtype for node in weighted(result.model) for x in node.inputs} == {DType.INT8}
    assert sum(layer.error_share for layer in result.quantization.layers) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_equalising_keeps_the_float_models_meaning(name, tmp_path):
    model = build(name, tmp_path, cases=16)
    graph = normal_form(load(model.path))
    found, sweep = list(spans(graph, ())), Sweep(read_cases(model.typical, graph.inputs), np.arange(16))
    balanced, _ = equalized(graph, found, survey(graph, found, sweep).spreads)
    expected = model.expected(model.typical)
    np.testing.assert_allclose(results(balanced, model.typical), expected, atol=2e-3 * expected.std())


def test_the_account_is_of_the_model_that_is_compiled(plain, tmp_path):
    expected = plain.expected(plain.typical)
    labels = np.where(np.arange(64) < 48, expected.argmax(-1).ravel(), 10)
    np.savez(tmp_path / "typical.npz", in0=plain.typical, labels=labels)
    built = assert_compiles_exactly(plain.path, options={"calibrate": tmp_path / "typical.npz"})
    actual, account = results(built.graph, plain.typical), built.quantization
    (output,) = account.outputs
    assert output.greatest_error == pytest.approx(np.abs(actual - expected).max(), 0.01)
    assert output.snr_db == pytest.approx(10 * np.log10(expected.var() / np.square(actual - expected).mean()), abs=0.1)
    assert output.agreement == np.mean(actual.argmax(-1) == expected.argmax(-1))
    assert (account.float_accuracy, account.accuracy) == (0.75, np.mean(actual.argmax(-1).ravel() == labels))


@pytest.mark.parametrize("name", ["plain", "huge_channel_in_a_residual", "unequal_depthwise"])
@pytest.mark.parametrize("precision", ["int4", "int8", "int16"])
def test_layers_fuse_as_a_converters_would(name, precision, tmp_path):
    model = build(name, tmp_path, cases=8)
    graph = run_passes(aotc.calibrate(model.path, model.typical, precision=precision).model, PASSES, aotc.Options())
    for node in graph.nodes:
        names = [op.name for op in stages_of(node.op)]
        assert not {"requantize", "affine"} & {names[0]}
        if (first := stages_of(node.op)[0]).has_filters:
            x, weights = node.input_types[:2]
            assert names[1:3] == ["bias_add", "requantize"] and not stages_of(node.op)[1].fraction_bits
            assert (x.dtype, weights.dtype) == {"int4": ("int8", "int4"), "int16": ("int16", "int8")}.get(
                precision, ("int8", "int8")
            )
            assert first.accumulator is DType.INT32 and (precision != "int16" or x.zero_point == 0)


def test_an_outlier_does_no_harm_and_is_reported(plain):
    clean = aotc.calibrate(plain.path, np.delete(plain.typical, 7, 0))
    plain.typical[7, 0, 1, 2, 3] = 500
    result = aotc.calibrate(plain.path, plain.typical)
    assert result.quantization.outliers == (7,) and "case 7" in " ".join(result.notes)
    assert format_graph(result.model) == format_graph(clean.model)


def test_many_large_cases_are_no_outliers(plain):
    plain.typical[::8] *= 10
    assert not aotc.calibrate(plain.path, plain.typical).quantization.outliers


def test_biases_are_corrected(tmp_path):
    """Each filter's small weights round to nothing, and the inputs that they weigh are all positive."""
    net, weights = FloatNet(), np.full((32, 4), 0.003)
    weights[np.arange(4), np.arange(4)] = 1
    weights[4:8] = 1
    path = saved(net, net.node("MatMul", net.input(1, 32), weights), tmp_path)
    cases = net.rng.uniform(0, 1, (200, 1, 32)).astype(np.float32)
    errors = results(aotc.calibrate(path, cases, precision="int4").model, cases) - cases @ weights
    assert np.abs(errors.mean(0)).max() < 0.005 < 27 * 0.003 * cases.mean() / 4


def test_a_goal_widens_only_what_it_must(tmp_path):
    model = build("huge_channel_in_a_residual", tmp_path)
    result = aotc.calibrate(model.path, model.typical, min_snr=38)
    precisions = [layer.precision for layer in result.quantization.layers]
    assert set(precisions) == {"int8", "int16"} and result.quantization.outputs[0].snr_db >= 38
    assert held_out_decibels(model, result.model) > 36
    finest = aotc.calibrate(model.path, model.typical, min_snr=70)
    assert held_out_decibels(model, finest.model) > 68 and "stayed in float" in finest.quantization.warnings[0]
    assert_compiles_exactly(result.model)


def test_layers_are_overridden_by_name_or_pattern(plain):
    def dtypes(**options):
        graph = aotc.calibrate(plain.path, plain.typical[:16], **options).model
        return [f"{node.inputs[0].type.dtype} {node.inputs[1].type.dtype}" for node in weighted(graph)]

    assert dtypes(precision={"Conv_0": "16x8", "MatMul*": "float"}) == ["int16 int8", "int8 int8", "float32 float32"]
    assert dtypes(precision=["int4", "BatchNormalization_1=int8"]) == ["int8 int8", "int8 int4", "int8 int4"]
    with pytest.raises(InputError, match="Unknown layer 'Conv_9'"):
        dtypes(precision="Conv_9=int16")
    with pytest.raises(InputError, match="Unknown precision 'int3'"):
        dtypes(precision="int3")


def test_a_missed_goal_is_loud_and_names_a_cure_that_works(tmp_path):
    model = build("regressor", tmp_path)
    result = aotc.calibrate(model.path, model.typical, precision="int8")
    (warning,) = result.quantization.warnings
    cure = max(result.quantization.layers, key=lambda layer: layer.error_share).cure
    assert not result and "short of the goal of 20 dB" in warning and cure in warning
    assert aotc.calibrate(model.path, model.typical, precision=["int8", cure.removeprefix("--precision ")])
    with pytest.raises(BudgetError, match="short of the goal of 30 dB"):
        aotc.calibrate(model.path, model.typical, precision="*=int8", min_snr=30)


def test_one_scale_for_an_input_in_different_units_is_warned_of(plain, tmp_path):
    model = build("normalised_axes", tmp_path)
    result = aotc.calibrate(model.path, model.typical, input_type="int8")
    assert result.model.inputs[0].type.dtype is DType.INT8 and not result
    assert any("different units" in each for each in result.quantization.warnings)
    result = aotc.calibrate(plain.path, plain.typical, input_type="uint8", output_type="int8")
    assert [x.type.dtype for x in (*result.model.inputs, *result.model.results)] == ["uint8", "int8"]
    assert not result.quantization.warnings


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((0, 3, 8, 8)), "no cases"),
        (np.zeros((9, 3, 8, 8)), "constant: every value in it is 0"),
        (np.tile(np.arange(8.0), (9, 3, 8, 1)), "its 9 cases are all the same"),
        (np.where(np.arange(4)[:, None, None, None] == 2, np.nan, np.ones((3, 8, 8))), "NaN.*first in case 2"),
        (np.full((3, 8, 8), 1e60), "infinity"),
        (np.arange(384.0).reshape(2, 3, 8, 8) * 8e35, "the float model itself has NaN or infinity"),
        (np.ones((2, 8, 8, 3)), "Transpose the data"),
    ],
)
def test_data_that_cannot_calibrate(plain, data, message):
    with pytest.raises(InputError, match=message):
        aotc.calibrate(plain.path, data)


def test_few_cases_are_warned_of(plain):
    for count in (1, 3):
        assert "say little" in aotc.calibrate(plain.path, plain.typical[:count]).quantization.warnings[-1]


def test_a_quantized_model_is_refused(plain):
    with pytest.raises(InputError, match="already quantized"):
        aotc.calibrate(aotc.calibrate(plain.path, plain.typical[:4]).model, plain.typical)


@pytest.mark.parametrize("shape", [(1, 5), (5,), (), (1, 1), (3, 1), (3, 5)], ids=str)
@pytest.mark.parametrize("code", ["Gemm", "MatMul"])
def test_a_bias_of_any_shape(code, shape, tmp_path):
    net = FloatNet()
    x, weights, bias = net.input(3, 6), net.floats(6, 5), net.floats(*shape) + np.float32(3)
    y = (
        net.node(code, x, weights, bias, beta=2.0)
        if code == "Gemm"
        else net.node("Add", net.node(code, x, weights), bias)
    )
    graph = aotc.calibrate(saved(net, y, tmp_path), cases := net.floats(8, 3, 6)).model
    np.testing.assert_allclose(evaluate(graph, [cases[0]])[0], run_onnx(net.model(y), {x: cases[0]})[0], atol=0.25)
    assert [node.inputs[0].type.dtype for node in weighted(graph)] == [DType.INT8]


def test_a_model_from_the_builder():
    rng = np.random.default_rng(0)
    weights, cases = rng.normal(size=(3, 8)), rng.normal(size=(32, 8)).astype(np.float32)
    graph = aotc.calibrate(builder.model(builder.dense(builder.input("x", [8], "float32"), weights)), cases).model
    np.testing.assert_allclose(results(graph, cases), cases @ weights.T, atol=0.15)


def test_every_case_counts_in_memory_that_does_not_grow(tmp_path):
    net = FloatNet()
    path = saved(net, net.dense(net.relu(net.dense(net.input(1, 2), 2, 2048)), 2048, 2), tmp_path)

    def calibrated(cases):
        tracemalloc.start()
        try:
            return aotc.calibrate(path, cases, progress=shares.append).model, tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    shares, cases = [], net.rng.uniform(-1, 1, (3000, 1, 2)).astype(np.float32)
    cases[2999] = 2
    (graph, much), (_, less) = calibrated(cases), calibrated(cases[:1000])
    assert much < 1.05 * less
    assert graph.nodes[0].op.scale * (127 - graph.nodes[0].op.zero_point) > 1.5
    assert shares[: shares.index(1)] == sorted(shares[: shares.index(1)]) and shares.index(1) > 10


def test_the_result_is_the_same_with_other_blas_kernels_and_needs_no_runtime(tmp_path):
    model = build("squeeze_and_excite", tmp_path)
    np.save(tmp_path / "typical.npy", model.typical)
    script = "import aotc, sys; sys.modules['onnxruntime'] = None; aotc.calibrate(*sys.argv[1:3], output=sys.argv[3])"
    older = {"OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "1"}
    command = [sys.executable, "-c", script, model.path, tmp_path / "typical.npy", tmp_path / "there.aotc"]
    subprocess.run(command, env=os.environ | older, check=True)
    assert (tmp_path / "there.aotc").read_text() == format_graph(aotc.calibrate(model.path, model.typical).model)


def test_a_model_with_state_is_calibrated_on_the_sequence():
    """Its total grows far beyond any one input."""
    graph, vector = GraphBuilder(), TensorType((1, 4), DType.FLOAT32)
    total, weights = Tensor("total", vector), Tensor.constant("weights", np.eye(4, dtype=np.float32))
    updated = graph.add(Arithmetic(operation=Operation.ADD), graph.input("x", vector), total)
    floats = graph.finish({"y": graph.add(Dense(), updated, weights)}, [State(total, updated, np.zeros((1, 4), "f"))])
    cases = np.random.default_rng(0).uniform(0, 1, (40, 1, 4)).astype(np.float32)
    result = aotc.calibrate(floats, cases, min_snr=35)
    np.testing.assert_allclose(aotc.run(result.model, cases).outputs["y"], cases.cumsum(0), atol=0.4)


def test_rows_of_an_embedding_that_no_case_used_are_not_clipped(tmp_path):
    net = FloatNet()
    table = net.floats(8, 16) * np.where(np.arange(8) == 7, 3, 1)[:, None]
    rows = net.node("Gather", table, net.input(data=np.zeros((1, 4), np.int32)))
    path = saved(net, net.node("Tanh", net.node("Mul", rows, 0.1)), tmp_path)
    graph = aotc.calibrate(path, net.rng.integers(0, 7, (32, 1, 4), np.int32)).model
    np.testing.assert_allclose(
        evaluate(graph, [np.full((1, 4), 7, np.int32)])[0][0, 0], np.tanh(table[7] / 10), atol=0.02
    )


@pytest.mark.parametrize("precision", ["int4", "int8", "int16"])
def test_generated_float_graphs_quantize_and_compile(precision):
    rng, done = np.random.default_rng(len(precision) + int(precision[-1])), 0
    while done < 6:
        graph = random_network(rng, 0.4)
        in_loops = {node.op.name for node in graph.walk() if node not in graph.nodes}
        is_float = all(x.type.dtype is DType.FLOAT32 for x in (*graph.sources, *graph.producers))
        if is_float and "detect_boxes" not in in_loops:  # there its ranks would be taken for a signal
            cases = [rng.normal(size=(8, *x.shape)) for x in graph.inputs]
            goal = None if precision == "int4" else 16  # a mean of hundreds varies by less than a step of 8 bits
            result = aotc.calibrate(graph, cases, precision=precision, min_snr=goal)
            assert all(node.inputs[1].type.quant for node in weighted(result.model))
            assert precision == "int4" or min(each.snr_db for each in result.quantization.outputs) > 15
            run_passes(result.model, PASSES, aotc.Options())
            done += 1
