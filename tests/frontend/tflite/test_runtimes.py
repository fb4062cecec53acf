import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from aotc.frontend.tflite.layer import converters
from aotc.frontend.tflite.reader import read_model
from aotc.frontend.tflite.runtimes import CONSTANT_IN_MICRO, MISSING_FROM_MICRO, needs_litert
from aotc.frontend.tflite.versions import newest_version
from tests.support.tflite_models import TfliteModel, assert_matches, random_array, run_litert, run_micro


@pytest.mark.parametrize("code", MISSING_FROM_MICRO)
def test_micro_cannot_run_what_is_said_to_be_missing(code):
    model, dtype = TfliteModel(), (MISSING_FROM_MICRO[code] or ["int8"])[0]
    shape = (1, 1) if code == "FULLY_CONNECTED" else (1, 1, 1, 1)
    inputs, data = [model.input(shape, dtype, 0.1)], np.ones(shape, dtype)
    inputs += [model.constant(data, 0.1)] * (dtype == "uint8" and code != "CAST")
    inputs += [model.constant([1])] * (dtype == "int16")
    options = {"stride_h": 1, "stride_w": 1} if "CONV" in code else {}
    model.op(code, inputs, model.like(inputs[0], shape), **options)
    with pytest.raises(RuntimeError):
        list(run_micro(model, [[data]]))


@pytest.mark.parametrize("code", CONSTANT_IN_MICRO)
def test_micro_cannot_run_with_these_operands_computed(code, capfd):
    model = TfliteModel()
    x = model.input((1, 1, 1, 1), "float32")
    computed = model.input({"PAD": (4, 2), "RES": (2,)}.get(code[:3], (4,)), "int32")
    operands = (
        [computed, model.input((), "float32")] if code == "FILL" else [x] + [computed] * len(CONSTANT_IN_MICRO[code])
    )
    options = {"begin_mask": 0} if code == "STRIDED_SLICE" else {}
    model.op(code, operands, model.like(x, (1, 1, 1, 1)), **options)
    with pytest.raises(RuntimeError):
        list(run_micro(model, [[]]))
    assert "Non-constant" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("dtype", "tiled", "runtime"),
    [("int8", 0, run_micro), ("int8", 1, run_litert), ("uint8", 0, run_litert), ("int16", 1, run_litert)],
)
def test_dense_rounds_as_the_runtime_that_can_run_the_model(dtype, tiled, runtime):
    model, weights = TfliteModel(), random_array(np.random.default_rng(0), (64, 2), dtype.replace("16", "8")) // 32
    inputs = [model.input((64, 2), dtype, 0.0317), model.constant(weights, 0.0123)]
    options = {"quantized_bias_type": schema.TensorType.INT64} if dtype == "int16" else {}
    y = model.op("FULLY_CONNECTED", inputs, model.tensor(dtype, 0.00171), **options)
    if tiled:
        model.op("TILE", [y, model.constant([1, 2])], model.like(y))
    assert_matches(model, runtime)


@pytest.mark.parametrize(("code", "dtype"), [("ARG_MAX", "int64"), ("ARG_MIN", "int64"), ("SELECT_V2", "int32")])
def test_micro_cannot_give_these_outputs(code, dtype):
    model, options = TfliteModel(), {"output_type": schema.TensorType.INT64} if dtype == "int64" else {}
    first, second = model.input((1,), "int8" if options else "bool"), model.constant([0])
    model.op(code, [first, second] + [second] * (not options), model.tensor(dtype), **options)
    with pytest.raises(RuntimeError):
        list(run_micro(model, [[]]))
    assert needs_litert(read_model(model.contents()))


def test_the_known_versions_are_litert_s():
    def litert_has(code, version):
        model = TfliteModel()
        model.op(code, [model.input((1,))], model.tensor(shape=(1,)), version=version)
        try:
            Interpreter(
                model_content=model.contents(),
                experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
        except ValueError:
            return False
        return True

    versions = {code: newest_version(code) for code in converters() if not code.startswith("CUSTOM:")}
    assert [
        code for code, newest in versions.items() if not litert_has(code, newest) or litert_has(code, newest + 1)
    ] == []
