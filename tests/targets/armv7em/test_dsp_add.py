from aotc.kernels.addition import lone_addition
from aotc.targets.armv7em import add
from tests.support.graphs import add_layer, layers
from tests.support.kernel_tester import check_kernels, job_of


def test_add_equals_the_reference():
    graphs = layers(1, 120, (add_layer,))
    wide = [graph for graph in graphs if lone_addition(job_of(graph)).narrow_plane is None]
    kernels = check_kernels(add.KERNELS, "cortex-m4", wide[:4] + graphs, cases_per_kernel=16)
    assert {kernel.adder.is_wide for kernel in kernels} == {kernel.clamps for kernel in kernels} == {False, True}
