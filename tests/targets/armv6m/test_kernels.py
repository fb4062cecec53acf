from aotc.kernels.elementwise.addition import lone_addition
from aotc.targets.armv6m import add, depthwise, matrix, triple
from tests.support import graphs
from tests.support.kernel_tester import check_kernels

CORE = "cortex-m0plus"


def test_matrix_kernels_equal_the_reference():
    check_kernels(matrix.KERNELS, CORE, graphs.layers(1, 120, [graphs.conv_layer] * 3 + [graphs.dense_layer]), 24)


def test_triple_kernels_equal_the_reference():
    check_kernels(triple.KERNELS, CORE, graphs.layers(1, 120, [graphs.conv_layer]), 24)


def test_depthwise_kernels_equal_the_reference():
    check_kernels(depthwise.KERNELS, CORE, graphs.layers(2, 100, [graphs.depthwise_layer], residual=None), 14)


def wide_add(job):
    """Few additions lack a narrow plane, so this denies them theirs."""
    vars(job.shared(lone_addition))["narrow_plane"] = None
    return add.RowAdd(job)


def test_additions_equal_the_reference():
    kernels = check_kernels([add.RowAdd, wide_add], CORE, graphs.layers(3, 16, [graphs.add_layer]), 8)
    assert {kernel.adder.is_wide for kernel in kernels} == {False, True}
