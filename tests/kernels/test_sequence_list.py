import numpy as np
import pytest

from aotc.kernels.catalogue import kernels_of
from aotc.kernels.gemm.sequence_list import SequenceList
from aotc.targets.rv32im import triples
from aotc.targets.zve32x import gemm
from tests.support.graphs import Network
from tests.support.kernel_tester import check_kernels

# Rows, channels, and the window's height, stride, dilation and padding.
SHAPES = [
    (50, 8, 2, 1, 4, (4, 0)),
    (61, 3, 5, 1, 1, (2, 2)),
    (31, 1, 7, 3, 1, (0, 0)),
    (20, 6, 2, 3, 1, (1, 3)),
    (9, 70, 3, 2, 2, (0, 6)),
    (4, 20, 1, 1, 1, (2, 1)),
]


def sequence_layer(rows, channels, height, stride, dilation, padding):
    net = Network(np.random.default_rng(rows))
    x = net.input((1, rows, 1, channels))
    return net.finish(net.conv(x, 32, (height, 1), (stride, 1), (dilation, 1), (padding, (0, 0))))


@pytest.mark.parametrize(("module", "target"), [(triples, "rv32imc"), (gemm, "rv32imc-zve32x")])
def test_windows_along_time_equal_the_reference(module, target):
    ran = check_kernels(kernels_of(module)[:1], target, [sequence_layer(*shape) for shape in SHAPES])
    assert [type(each.windows) for each in ran] == [SequenceList] * len(SHAPES)
