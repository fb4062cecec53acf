import numpy as np
import pytest

from aotc.ir import DType, Quant, Tensor, TensorType
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.requantize.rungs import Rung
from aotc.ops.binary import Mul, Prelu
from aotc.targets.armv7em import mul
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions
from tests.support.graphs import Network
from tests.support.kernel_tester import check_kernels


def signed_layer(kind, scale):
    """Every byte is a factor. Outputs on both sides of zero need both roundings."""
    net = Network(np.random.default_rng(0))
    x = net.builder.input("x", TensorType((1, 4, 16, 256), DType.INT8, Quant.per_tensor(0.05, 3)))
    slopes = Tensor.constant("slopes", np.arange(-128, 128, dtype=np.int8), Quant.per_tensor(0.0071, -5), DType.INT8)
    return net.finish(net.builder.add(kind(scale=scale, zero_point=-9), x, slopes))


@pytest.mark.parametrize(("index", "kind"), [(0, Mul), (1, Prelu)])
def test_the_tile_equals_the_reference(index, kind):
    rng = np.random.default_rng(index)
    graphs = [signed_layer(kind, scale) for scale in (0.043, 0.0037)] + [binary_layer(rng, [kind]) for _ in range(80)]
    kernels = check_kernels([kernels_of(mul)[index]], "cortex-m4", graphs, cases_per_kernel=50)
    assert repetitions(kernels) == EVERY_REPETITION
    assert {each.micro.row.epilogue.rung for each in kernels} == {Rung.LINE, Rung.TWICE_AWAY, Rung.DOUBLE}
    assert {each.micro.row.has_rounds for each in kernels} == {False, True}
    assert {each.micro.row.rest % 4 for each in kernels} == {0, 1, 2, 3}
    assert {each.micro.clamp is None for each in kernels} == {False, True}
