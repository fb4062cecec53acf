import numpy as np
import pytest

from aotc.kernels.catalogue import PORTABLE, kernels_in
from aotc.kernels.portable import elementwise, matmul, pool, reduction, resample, softmax, table
from aotc.kernels.selection import applicable
from tests.support import arithmetic_cases as cases
from tests.support.kernel_tester import check_kernels, job_of

FAMILIES = {
    "elementwise": (elementwise, cases.ELEMENTWISE),
    "table": (table, [cases.lookup, cases.activation, cases.flip]),
    "reduction": (reduction, [cases.reduce, cases.reduce, cases.reduce, cases.global_mean, cases.pool]),
    "pool": (pool, [cases.pool]),
    "softmax": (softmax, [cases.normalize]),
    "resample": (resample, [cases.resize, cases.resize, cases.grid_sample]),
    "matmul": (matmul, [cases.matmul]),
}


def graphs(families, count, seed):
    rng = np.random.default_rng(seed)
    return [cases.draw(families[index % len(families)], rng, may_clamp=True) for index in range(count)]


@pytest.mark.parametrize(("target", "count", "seed"), [("host", 40, 0), ("cortex-m0plus", 12, 1), ("rv32imc", 12, 2)])
@pytest.mark.parametrize(("module", "families"), FAMILIES.values(), ids=FAMILIES)
def test_kernels_equal_the_reference(module, families, target, count, seed):
    count *= 4 if module is elementwise else 1
    check_kernels(
        module.KERNELS, target, graphs(families, 3 * count if module is not elementwise else count, seed), count, seed
    )


@pytest.mark.parametrize("family", cases.ALL, ids=lambda family: family.__name__)
def test_every_node_has_a_kernel(family):
    for graph in graphs([family], 30, seed=3):
        node = job_of(graph).node
        is_cut = node.op.name == "fused" and not node.op.stages[0].elementwise  # lowering may leave its clamp apart
        assert is_cut or any(applicable(kernels_in(PORTABLE), job_of(graph))), node.op
