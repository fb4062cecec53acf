import numpy as np
import pytest

from aotc.frontend.tflite.runtimes import MISSING_FROM_MICRO
from tests.support.tflite_models import TfliteModel, assert_matches, random_array, run_litert, run_micro


@pytest.mark.parametrize("code", MISSING_FROM_MICRO)
def test_micro_cannot_run_what_is_said_to_be_missing(code):
    model, dtype = TfliteModel(), (MISSING_FROM_MICRO[code] or ["int8"])[0]
    shape = (1, 1) if code == "FULLY_CONNECTED" else (1, 1, 1, 1)
    inputs, data = [model.input(shape, dtype, 0.1)], np.ones(shape, dtype)
    inputs += [model.constant(data, 0.1)] * (dtype == "uint8")
    options = {"stride_h": 1, "stride_w": 1} if "CONV" in code else {}
    model.op(code, inputs, model.like(inputs[0], shape), **options)
    with pytest.raises(RuntimeError):
        list(run_micro(model, [[data]]))


@pytest.mark.parametrize(
    ("dtype", "tiled", "runtime"), [("int8", 0, run_micro), ("int8", 1, run_litert), ("uint8", 0, run_litert)]
)
def test_dense_rounds_as_the_runtime_that_can_run_the_model(dtype, tiled, runtime):
    model, weights = TfliteModel(), random_array(np.random.default_rng(0), (64, 2), dtype) // 32
    inputs = [model.input((64, 2), dtype, 0.0317), model.constant(weights, 0.0123)]
    y = model.op("FULLY_CONNECTED", inputs, model.tensor(dtype, 0.00171))
    if tiled:
        model.op("TILE", [y, model.constant([1, 2])], model.like(y))
    assert_matches(model, runtime)
