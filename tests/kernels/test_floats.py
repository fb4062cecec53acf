"""Float code on the values that random ones never hit, and under flags that would let a compiler change it."""

import numpy as np
import pytest

from aotc.compiler.pipeline import build
from aotc.ir import DType, GraphBuilder, Quant, TensorType
from aotc.ops.conversion import Cast, Dequantize, Quantize
from aotc.ops.fixed_point import Rounding
from aotc.ops.plain import TRANSCENDENTAL, Arithmetic, Function, Operation, Unary
from aotc.ops.reference import evaluate
from aotc.ops.tolerance import is_exact
from aotc.options import Options
from tests.support.arithmetic_cases import EXACT_FUNCTIONS
from tests.support.running import SANITIZERS, run_emitted

SPECIAL = np.array([0, 1e-45, 1e-38, 0.49999997, 0.5, 1.5, 2.5, 8388607.5, 8388609, 3e9, 3e38, np.inf], np.float32)


def results(inputs, layers, target, cflags=""):
    """Each output of the emitted code, with the reference's. `inputs` are arrays, or a type and an array."""
    builder = GraphBuilder()
    typed = [x if isinstance(x, tuple) else (TensorType(x.shape, DType.FLOAT32), x) for x in inputs]
    outputs = layers(builder.add, *(builder.input(f"x{i}", type) for i, (type, _) in enumerate(typed)))
    graph, arrays = builder.finish({f"y{i}": y for i, y in enumerate(outputs)}), [x for _, x in typed]
    emitter = build(graph, Options(target=target, name="net")).fit.emitter
    run = run_emitted(emitter, [arrays], cflags=SANITIZERS if target == "host" else cflags)
    assert run.stack_bytes <= emitter.memory.stack
    pairs = zip(run.outputs[0], evaluate(graph, arrays), strict=True)
    return graph, [(np.frombuffer(raw, wanted.dtype), wanted.ravel()) for raw, wanted in pairs]


def assert_same_bits(pairs):
    for got, wanted in pairs:
        np.testing.assert_array_equal(got, wanted)
        is_number = ~np.isnan(wanted)
        assert got[is_number].tobytes() == wanted[is_number].tobytes()


@pytest.mark.parametrize("target", ["host", "rv32imc"])
def test_quantize_on_both_sides_of_every_tie(target):
    scales = [2 / 255, 1.0, 2.0**-15, 0.999, 3e-9, 7e8]
    ties = (np.arange(260) + 0.5) * np.float32(scales)[:, None]
    near = (ties.astype(np.float32).view(np.int32)[..., None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
    inputs = [np.append(np.outer([1, -1], [*each.flat, *SPECIAL]), np.nan).astype(np.float32) for each in near]
    modes = [
        {"zero_point": -128},
        {"zero_point": 5, "rounding": Rounding.EVEN},
        {"zero_point": 255, "dtype": DType.UINT8, "by_reciprocal": True},
        {"dtype": DType.INT16},
        {"dtype": DType.INT16, "rounding": Rounding.EVEN},
    ]

    def layers(add, *sources):
        return [add(Quantize(scale=s, **mode), x) for s, x in zip(scales, sources, strict=True) for mode in modes]

    assert_same_bits(results(inputs, layers, target)[1])


def test_dequantize_of_every_byte_without_an_fpu():
    rng, values = np.random.default_rng(0), np.arange(-128, 128, dtype=np.int8)
    scales = np.float32([1, 1 - 2**-24, 1 + 2**-23, 1e-35, *2 ** rng.uniform(-30, 10, 4)])
    quants = map(Quant.per_tensor, scales, [-128, 127, -128, *rng.integers(-128, 128, 5)])
    inputs = [(TensorType((256,), DType.INT8, quant), values) for quant in quants]
    assert_same_bits(results(inputs, lambda add, *xs: [add(Dequantize(), x) for x in xs], "cortex-m0plus")[1])


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_exact_functions_of_special_values(target):
    def layers(add, x):
        return [add(Cast(dtype=DType.INT32), x), *(add(Unary(function=f, alpha=0.3), x) for f in EXACT_FUNCTIONS)]

    graph, pairs = results([np.float32([*SPECIAL, *-SPECIAL, np.nan])], layers, target)
    assert is_exact(*graph.nodes)
    assert_same_bits(pairs)


def test_products_are_never_fused_with_additions():
    def layers(add, a, b):
        products = [add(Arithmetic(operation=operation), a, b) for operation in (Operation.MUL, Operation.PRELU)]
        products += [add(Unary(function=f, alpha=0.3, beta=0.4), a) for f in EXACT_FUNCTIONS]
        return [add(Arithmetic(operation=Operation.ADD), x, b) for x in products]

    inputs = list(np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32))
    assert_same_bits(results(inputs, layers, "cortex-m4", "-O3 -ffp-contract=fast")[1])


@pytest.mark.parametrize("target", ["host", "cortex-m0plus"])
def test_transcendental_functions_are_as_exact_as_the_c_library(target):
    def layers(add, x):
        power = add(Arithmetic(operation=Operation.POW), add(Unary(function=Function.ABS), x), x)
        return [power, *(add(Unary(function=f, alpha=0.3), x) for f in sorted(TRANSCENDENTAL))]

    graph, pairs = results([np.float32([*np.linspace(-9, 9, 50), 1e30])], layers, target)
    assert not is_exact(*graph.nodes)
    for got, wanted in pairs:
        np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=1e-6)
