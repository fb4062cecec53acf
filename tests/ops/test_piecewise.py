import numpy as np
import pytest

from aotc.ir import DType, GraphBuilder, Quant, TensorType, Value
from aotc.ops.piecewise import Piecewise
from aotc.ops.plain import Function, Unary
from aotc.ops.reference import apply, evaluate
from aotc.passes.signed import make_signed

EVERY = Value(TensorType((2**16,), DType.INT16, Quant.per_tensor(2**-12)), np.arange(-(2**15), 2**15, dtype=np.int16))


@pytest.mark.parametrize("function", ["exp", "rsqrt", "reciprocal", "gelu", "logistic", "floor"])
@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"), [(DType.INT16, 2**-12, 0), (DType.INT16, 2**-12, -32768), (DType.UINT8, 0.03, 20)]
)
def test_every_input_is_within_a_step_and_the_errors_have_no_bias(function, dtype, scale, zero_point):
    (reals,) = apply(Unary(function=Function(function)), Value(TensorType((2**16,), DType.FLOAT32), EVERY.data / 2**12))
    op = Piecewise.through(reals.data, TensorType((1,), dtype, Quant.per_tensor(scale, zero_point)))
    wanted = np.clip(np.nan_to_num(reals.data.astype(float) / scale + zero_point, nan=-np.inf), *dtype.limits)
    errors = apply(op, EVERY)[0].data - wanted
    assert np.abs(errors).max() <= 1 and abs((errors + wanted - np.rint(wanted)).mean()) < 0.02


def test_a_function_that_no_few_lines_follow_is_refused():
    assert Piecewise.through(np.sin(np.arange(2**16) / 3), EVERY.type) is None


def test_an_unsigned_result_survives_the_change_of_sign():
    builder, result = GraphBuilder(), TensorType((1,), DType.UINT8, Quant.per_tensor(0.01, 142))
    y = builder.add(Piecewise.through(np.sin(EVERY.data / 2**12), result), builder.input("x", EVERY.type))
    graph = builder.finish({"y": y})
    np.testing.assert_array_equal(evaluate(make_signed(graph), [EVERY.data]), evaluate(graph, [EVERY.data]))
