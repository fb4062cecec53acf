import numpy as np
import pytest

from aotc.errors import InputError
from aotc.frontend import text
from aotc.ir import DType, GraphBuilder, Quant, Tensor, TensorType
from aotc.ops.conversion import Cast
from aotc.ops.movement import Concat, Pad, Transpose
from aotc.ops.plain import Compare, Maximum, Relation, Select
from aotc.ops.reduction import ArgMax, ReduceMin
from aotc.ops.tail import Clamp
from tests.support.graphs import random_values
from tests.support.running import assert_compiles_exactly

UNSIGNED = [dtype for dtype in DType if dtype.is_wide_unsigned]


def graph_of_unsigned():
    builder, results, rng = GraphBuilder(), [], np.random.default_rng(0)
    for dtype in UNSIGNED:
        type, high = TensorType((3, 5), dtype), dtype.limits[1]
        x, constant = builder.input(f"x_{dtype}", type), Tensor.constant("c", random_values(rng, type))
        large = Tensor.constant("large", np.array([high - high // 3], dtype.numpy))
        is_less = builder.add(Compare(relation=Relation.LESS), x, large)
        results += [builder.add(Cast(dtype=to), x) for to in (*UNSIGNED, DType.INT8, DType.INT64, DType.FLOAT32)]
        results += [
            builder.add(Cast(dtype=dtype), builder.add(Cast(dtype=DType.INT16), x)),
            builder.add(Select(), is_less, x, constant),
            builder.add(Maximum(), x, large),
            builder.add(Clamp(low=7, high=high - high // 4), x),
            builder.add(ReduceMin(axes=(0,)), x),
            builder.add(ArgMax(axes=(1,)), x),
            builder.add(Concat(axis=1), x, constant),
            builder.add(Transpose(permutation=(1, 0)), x),
            builder.add(Pad(padding=((1, 0), (0, 2))), x),
        ]
    return builder.finish({f"y{index}": result for index, result in enumerate(results)})


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_unsigned_types_survive_the_text_form_and_compile(target):
    assert_compiles_exactly(text.parse(text.format_graph(graph_of_unsigned())), target)


def test_wide_unsigned_types_are_never_quantized():
    with pytest.raises(InputError, match="uint16 tensor cannot have a scale"):
        TensorType((1,), DType.UINT16, Quant.per_tensor(0.5))
