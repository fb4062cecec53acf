from aotc.targets.armv7em import add
from tests.support.graphs import add_layer, layers
from tests.support.kernel_tester import check_kernels


def test_add_equals_the_reference():
    kernels = check_kernels(add.KERNELS, "cortex-m4", layers(1, 24, (add_layer,)), cases_per_kernel=16)
    assert {kernel.clamps for kernel in kernels} == {False, True}
