"""TFLite models that have state."""

import math

import numpy as np

from tests.support.tflite_models import RELU, TANH, TfliteModel, random_array


def lstm(rng, shape, units, dtype="int8", cell_power=-12, time_major=False, **options):
    model, batch, is_wide = TfliteModel(), shape[time_major], dtype == "int16"
    zero_points = (0, 0) if is_wide else rng.integers(-30, 30, 2)
    x_scale, hidden_scale = rng.uniform(0.004, 0.01, 2) / (256 if is_wide else 1)

    def weights(depth):
        return [model.constant(random_array(rng, (units, depth), "int8"), rng.uniform(0.005, 0.04)) for _ in range(4)]

    x = model.input(shape, dtype, x_scale, zero_points[0])
    biases = rng.integers(-5000, 5000, (4, units)).astype("int64" if is_wide else "int32")
    hidden = model.tensor(dtype, hidden_scale, zero_points[1], shape=(batch, units), variable=True)
    cell = model.tensor("int16", 2.0**cell_power, shape=(batch, units), variable=True)
    inputs = [x, *weights(shape[2]), *weights(units), *[None] * 3, *map(model.constant, biases), None, None]
    output = model.like(hidden, shape=(*shape[:2], units))
    options |= {"fused_activation_function": TANH, "time_major": time_major}
    model.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, hidden, cell, *[None] * 4], output, **options)
    return model


def svdf(rng, shape, units, rank, memory, dtype):
    model, (batch, depth), filters, top = TfliteModel(), shape, units * rank, np.iinfo(dtype).max
    x_scale, feature_scale, time_scale = rng.uniform(0.005, 0.01, 3) / [1, 1, top]
    state_scale = x_scale * feature_scale * 12000 * math.sqrt(depth) / top
    y_scale = state_scale * time_scale * top**2 * math.sqrt(memory * rank) / 300
    time_weights = random_array(rng, (filters, memory), dtype) // (1 if dtype == "int8" else 16)
    state_zero_point = rng.integers(-20, 20) if dtype == "int8" else 0
    inputs = [
        model.input(shape, "int8", x_scale, rng.integers(-128, 128)),
        model.constant(random_array(rng, (filters, depth), "int8"), feature_scale),
        model.constant(time_weights, time_scale),
        model.constant(rng.integers(-3000, 3000, units, np.int32), state_scale * time_scale),
        model.tensor(dtype, state_scale, state_zero_point, shape=(batch, filters * memory), variable=True),
    ]
    output = model.tensor("int8", y_scale / (1 if dtype == "int8" else 16), rng.integers(-9, 9), shape=(batch, units))
    model.op("SVDF", inputs, output, rank=rank, fused_activation_function=RELU)
    return model


def float_weights(model, rng, shape, stored="float32", axis=None):
    """As a float, a float16 or a dynamic-range file stores them. The last has a scale for each index of `axis`."""
    if stored == "int8":
        scales = rng.uniform(0.002, 0.005, 1 if axis is None else shape[axis])
        return model.constant(rng.integers(-127, 128, shape, np.int8), scales, axis=axis or 0)
    weights = model.constant(rng.normal(0, 0.3, shape).astype(stored))
    return model.op("DEQUANTIZE", [weights], model.tensor("float32", shape=shape)) if stored == "float16" else weights


def float_lstm(rng, batch, steps, depth, units, stored="float32"):
    model = TfliteModel()
    matrices = [float_weights(model, rng, (units, each), stored) for each in [depth] * 4 + [units] * 4]
    biases = [float_weights(model, rng, (units,)) for _ in range(4)]
    states = [model.tensor("float32", shape=(batch, units), variable=True) for _ in range(2)]
    inputs = [model.input((batch, steps, depth), "float32"), *matrices, *[None] * 3, *biases, None, None, *states]
    output = model.tensor("float32", shape=(batch, steps, units))
    options = {"fused_activation_function": TANH, "cell_clip": rng.choice([0, 0.4, 10])}
    model.op("UNIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, *[None] * 4], output, **options)
    return model


def float_svdf(rng, batch, memory, depth, units, stored="float32"):
    model, rank = TfliteModel(), 2
    weights = [float_weights(model, rng, (units * rank, each), stored) for each in (depth, memory)]
    state = model.tensor("float32", shape=(batch, units * rank * memory), variable=True)
    inputs = [model.input((batch, depth), "float32"), *weights, float_weights(model, rng, (units,)), state]
    model.op("SVDF", inputs, model.tensor("float32", shape=(batch, units)), rank=rank, fused_activation_function=RELU)
    return model


def running_window(initial=None):
    """Gives its last four inputs, keeping three of them in a resource variable."""
    model = TfliteModel()

    def handle(subgraph):
        return subgraph.op("VAR_HANDLE", [], subgraph.tensor("resource", shape=()), shared_name="past")

    if initial is not None:
        setup = TfliteModel(parent=model)
        setup.op("ASSIGN_VARIABLE", [handle(setup), setup.constant(initial, 0.1, -3)], [])
        model.op("CALL_ONCE", [], [], init_subgraph_index=1)
    x, variable = model.input((1, 2), "int8", 0.1, -3), handle(model)
    past = model.op("READ_VARIABLE", [variable], model.like(x, (3, 2)))
    window = model.op("CONCATENATION", [past, x], model.like(x, (4, 2)), axis=0)
    kept = model.op("SLICE", [window, model.constant([1, 0]), model.constant([3, 2])], model.like(x, (3, 2)))
    model.op("ASSIGN_VARIABLE", [variable, kept], [])
    model.outputs = [window]
    return model
