"""Prints the output error of aotc's quantizer beside that of each of ONNX Runtime's calibration methods.

python bench/quantizer.py FOLDER...

Each float NAME.onnx is calibrated on NAME.calib.npz, and measured on NAME.test.npz. Without that, each quarter of the
calibration cases is held out in turn. Both quantize every layer to int8, with a scale for each filter. It fails if
aotc is more than 0.5 dB worse than the best method on any model.
"""

import argparse
import contextlib
import io
import logging
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import aotc
from aotc.data import read_cases
from aotc.frontend import load
from aotc.ir import Array, DType
from aotc.ops.reference import evaluate

METHODS = ("MinMax", "Entropy", "Percentile", "Distribution")
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
FOLDS = 4
TOLERATED_DECIBELS = 0.5


def splits(model: Path) -> Iterator[tuple[Array, Array]]:
    """Cases to calibrate on, and others to measure on."""
    inputs = load(model).inputs
    (typical,) = read_cases(model.with_suffix(".calib.npz"), inputs).arrays
    if (test := model.with_suffix(".test.npz")).exists():
        yield typical, read_cases(test, inputs).arrays[0]
    else:
        for fold in range(FOLDS):
            yield np.delete(typical, slice(fold, None, FOLDS), 0), typical[fold::FOLDS]


def session(model: Path, optimized: Path | None = None) -> onnxruntime.InferenceSession:
    """Unoptimised, so that no integer kernel saturates; or else it folds constants and batch norms into a file."""
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if optimized else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath, options.intra_op_num_threads = str(optimized or ""), 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options)


def scores_of_runtime(model: Path, output: int, cases: Array) -> Array:
    runtime = session(model)
    results = [runtime.run(None, {runtime.get_inputs()[0].name: case})[output] for case in cases]
    return np.array([[list(row.values()) for row in each] if isinstance(each, list) else each for each in results])


def quantized_by_runtime(model: Path, method: str, cases: Array, folder: Path) -> Path:
    source, result = folder / "float.onnx", folder / "quantized.onnx"
    typed = onnx.load(model)
    (first, *_), scaled = typed.graph.input, [node.output[0] for node in typed.graph.node if node.op_type == "Scaler"]
    # ONNX infers no type past a scaler, and its quantizer would then pass over every layer.
    typed.graph.value_info.extend(onnx.ValueInfoProto(name=each, type=first.type) for each in scaled)
    onnx.save(typed, result)
    name = session(result, source).get_inputs()[0].name
    simplified = onnx.load(source)
    biases = {node.input[2] for node in simplified.graph.node if node.op_type == "Gemm" and node.input[2:]}
    for each in simplified.graph.initializer:  # its quantizer takes a bias to be a vector
        if each.name in biases and each.dims[:-1] == [1]:
            del each.dims[0]
    kept = [each for each in simplified.graph.value_info if each.name not in biases]
    simplified.graph.ClearField("value_info")
    simplified.graph.value_info.extend(kept)
    onnx.save(simplified, source)
    feeds = iter({name: case} for case in cases)

    class Reader:
        def get_next(self) -> dict[str, Array] | None:
            return next(feeds, None)

    with contextlib.redirect_stdout(io.StringIO()):
        quantization.quantize_static(
            source,
            result,
            Reader(),
            per_channel=True,
            calibrate_method=quantization.CalibrationMethod[method],
            # aotc does not round probabilities to 8 bits on their way out.
            nodes_to_exclude=[node.name for node in simplified.graph.node if node.op_type == "Softmax"],
        )
    nodes = onnx.load(result).graph.node
    paired = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    missed = [node.name for node in nodes if node.op_type in PRODUCTS and not paired.issuperset(node.input[:2])]
    assert not missed, f"ONNX Runtime left {missed} of {model.name} in float"
    return result


def decibels(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    got, wanted = (np.concatenate([each.ravel() for each in side]).astype(np.float64) for side in (actual, expected))
    return float(10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum()))


def compare(model: Path) -> dict[str, float]:
    """The signal-to-noise ratio of the first float output, by quantizer."""
    output = [x.type.dtype for x in load(model).outputs.values()].index(DType.FLOAT32)
    expected, actual = [], {name: list[Array]() for name in ("aotc", *METHODS)}
    for typical, held_out in splits(model):
        expected.append(scores_of_runtime(model, output, held_out))
        graph = aotc.calibrate(model, typical, precision="int8").model
        actual["aotc"].append(np.array([evaluate(graph, [case])[output] for case in held_out]))
        for method in METHODS:
            with tempfile.TemporaryDirectory() as folder:
                quantized = quantized_by_runtime(model, method, typical, Path(folder))
                actual[method].append(scores_of_runtime(quantized, output, held_out))
    return {name: decibels(each, expected) for name, each in actual.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    models = [path for folder in parser.parse_args().folders for path in sorted(folder.glob("*.onnx"))]
    if not (models := [path for path in models if path.with_suffix(".calib.npz").exists()]):
        parser.error("No NAME.onnx there has a NAME.calib.npz.")
    logging.disable(logging.WARNING)
    print(f"| Model | aotc, dB | {' | '.join(METHODS)} | Lead |\n|---|" + "--:|" * (len(METHODS) + 2))
    leads = []
    for model in models:
        figures = compare(model)
        leads.append(figures["aotc"] - max(figures[method] for method in METHODS))
        print(
            f"| {model.stem} | {' | '.join(f'{each:.1f}' for each in figures.values())} | {leads[-1]:+.1f} |",
            flush=True,
        )
    return int(min(leads) < -TOLERATED_DECIBELS)


if __name__ == "__main__":
    sys.exit(main())
