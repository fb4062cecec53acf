import numpy as np
import pytest

from aotc.ir import DType, GraphBuilder, Tensor
from aotc.kernels.portable.copy import KERNELS
from tests.support.kernel_tester import check_kernels
from tests.support.movements import KINDS, random_movement


def movements(seed, count):
    """Some operands of those that have several are constants."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        dtype = [DType.INT8, DType.INT8, DType.INT16, DType.FLOAT32, DType.INT64][rng.integers(5)]
        (op, types), builder = random_movement(KINDS[index % len(KINDS)], rng, dtype), GraphBuilder()
        varying = rng.integers(len(types))
        operands = [
            builder.input(f"x{position}", type)
            if position == varying or rng.random() < 0.6
            else Tensor("constant", type, rng.integers(-6, 6, type.shape).astype(type.dtype.numpy))
            for position, type in enumerate(types)
        ]
        yield builder.finish({"y": builder.add(op, *operands)})


@pytest.mark.parametrize(("target", "count"), [("host", 132), ("cortex-m0plus", 33)])
def test_copies(target, count):
    kernels = check_kernels(KERNELS, target, list(movements(count, count)), cases_per_kernel=count)
    assert len(kernels) == count
