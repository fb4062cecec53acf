import importlib

import pytest

from aotc.kernels.catalogue import kernels_of
from aotc.kernels.matmul import portable
from tests.support.attention import strided_products
from tests.support.kernel_tester import check_kernels

CORES = {
    "armv6m": "cortex-m0plus",
    "armv7em": "cortex-m4",
    "helium": "cortex-m55",
    "rv32im": "rv32imc",
    "zve32x": "rv32imc-zve32x",
}


@pytest.mark.parametrize("instruction_set", CORES)
def test_tiles_equal_the_reference(instruction_set, cases=30, seed=0):
    factories = kernels_of(importlib.import_module(f"aotc.targets.{instruction_set}.matmul"))
    graphs = strided_products(3 * cases, seed)
    walks = [
        each.micro.walk for each in check_kernels(factories, CORES[instruction_set], graphs, cases // len(factories))
    ]
    for form in ([each for each in walks if each.depth_step > 1], [each for each in walks if each.column_step > 1]):
        assert {each.depth > 32 for each in form} == {True, False}
        assert {each.depth % 4 > 0 for each in form} == {each.columns % 4 > 0 for each in form} == {True, False}


def test_portable_kernel_equals_the_reference():
    check_kernels(portable.KERNELS, "host", strided_products(8), 8)
