import numpy as np
import pytest

from aotc.kernels.catalogue import PORTABLE, kernels_in
from aotc.kernels.elementwise.portable import chain, table
from aotc.kernels.matmul import portable as matmul
from aotc.kernels.pool import floats as float_pool
from aotc.kernels.pool import portable as pool
from aotc.kernels.portable import float_resample, reduction, resample, scan, softmax, standardize
from aotc.kernels.resize import portable as resize
from aotc.kernels.selection import applicable
from tests.support import arithmetic_cases as cases
from tests.support.kernel_tester import check_kernels, job_of
from tests.support.passes import graph_of

FAMILIES = {
    "elementwise": (chain, [*cases.ELEMENTWISE, *[cases.quantized_binary] * 3, cases.chain, cases.chain], 4),
    "table": (table, [cases.lookup, cases.activation, cases.flip], 1),
    "reduction": (reduction, [cases.reduce, cases.reduce, cases.reduce, cases.global_mean, cases.pool], 2),
    "pool": (pool, [cases.pool], 1),
    "float pool": (float_pool, [cases.pool], 1),
    "softmax": (softmax, [cases.normalize], 1),
    "standardize": (standardize, [cases.standardize], 2),
    "scan": (scan, [cases.running_total], 1),
    "resample": (resample, [cases.resize, cases.resize, cases.grid_sample], 1),
    "resize": (resize, [cases.resize], 1),
    "float resample": (float_resample, [cases.resize, cases.grid_sample], 1),
    "matmul": (matmul, [cases.matmul], 1),
}


def graphs(families, count, seed):
    rng = np.random.default_rng(seed)
    return [cases.draw(families[index % len(families)], rng, may_clamp=True) for index in range(count)]


@pytest.mark.parametrize(("target", "count", "seed"), [("host", 16, 0), ("cortex-m0plus", 5, 1), ("rv32imc", 5, 2)])
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_equal_the_reference(family, target, count, seed, **batch_options):
    module, makers, weight = FAMILIES[family]
    check_kernels(
        module.KERNELS, target, graphs(makers, count * weight + 150, seed), count * weight, seed, **batch_options
    )


@pytest.mark.parametrize("target", ["cortex-m0plus", "rv32imc"])
def test_rescaling_takes_one_product_where_that_is_exact(target):
    ways = {"once": (1234.5, "even"), "twice": (1234.5, "double"), "even": (512.0, "even")}
    products = [
        graph_of(f"""input %a: int16[400] {{scale=0.75}}  input %b: int16[400] {{scale=0.125}}
            %y = mul(%a, %b, scale={scale}, rounding={rounding})  output %y""")
        for scale, rounding in ways.values()
    ]
    for form, kernel in zip(ways, check_kernels([chain.Elementwise], target, products), strict=True):
        assert kernel.formula.definitions[-1].name.startswith(f"aotc_rescale_{form}")


@pytest.mark.parametrize("family", cases.ALL, ids=lambda family: family.__name__)
def test_every_node_has_a_kernel(family):
    rng = np.random.default_rng(3)
    for job in (job_of(cases.draw(family, rng)) for _ in range(60)):
        assert any(applicable(kernels_in(PORTABLE), job)), job.node.op
