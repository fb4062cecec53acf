from aotc.kernels.catalogue import kernels_of
from aotc.ops.binary import Add, Mul, SquaredDifference, Sub
from aotc.targets.armv7em import columns
from tests.support.binary_layers import EVERY_REPETITION, column_layer, repetitions
from tests.support.graphs import layers
from tests.support.kernel_tester import check_kernels


def test_the_tiles_equal_the_reference():
    graphs = layers(0, 90, [column_layer], kinds=(Add, Sub, Mul, SquaredDifference, SquaredDifference))
    kernels = check_kernels(kernels_of(columns), "cortex-m4", graphs, cases_per_kernel=12)
    assert repetitions(kernels) == EVERY_REPETITION
    assert len({(each.name, each.micro.is_first) for each in kernels}) == 6
    assert {each.micro.clamp is None for each in kernels} == {False, True}
