import importlib

import numpy as np
import pytest

from aotc.ir import GraphBuilder, Quant, Tensor
from aotc.kernels.catalogue import kernels_of
from aotc.kernels.matmul import portable
from aotc.ops.matmul import MatMul
from tests.support.attention import strided_products
from tests.support.kernel_tester import check_kernels

MODULES = {
    "armv6m.matmul": "cortex-m0plus",
    "armv7em.matmul": "cortex-m4",
    "armv7em.matmul_int16": "cortex-m4",
    "helium.matmul": "cortex-m55",
    "helium.matmul_int16": "cortex-m55",
    "helium_float.matmul": "cortex-m55",
    "rv32im.matmul": "rv32imc",
    "zve32x.matmul": "rv32imc-zve32x",
}


def greatest_sums():
    """Values at one end and zero points at the other: the most that any share of a word must hold."""
    builder = GraphBuilder()
    a = Tensor.constant("a", np.full((3, 70), 127, np.int8), Quant.per_tensor(1, -128))
    b = Tensor.constant("b", np.full((70, 17), -128, np.int8), Quant.per_tensor(1, 127))
    return builder.finish({"y": builder.add(MatMul(scale=40_000.0), a, b)})


@pytest.mark.parametrize("module", MODULES)
def test_tiles_equal_the_reference(module, cases=18, seed=2):
    factories = kernels_of(source := importlib.import_module(f"aotc.targets.{module}"))
    graphs = strided_products(3 * cases, seed, *source.TILES[0].activations)
    kernels = check_kernels(factories, MODULES[module], [greatest_sums(), *graphs], cases // len(factories) + 2, seed)
    walks = [each.micro.walk for each in kernels]
    for form in ([each for each in walks if each.depth_step > 1], [each for each in walks if each.column_step > 1]):
        assert {each.depth > 32 for each in form} == {True, False}
        assert {each.depth % 4 > 0 for each in form} == {each.columns % 4 > 0 for each in form} == {True, False}


def test_portable_kernel_equals_the_reference():
    check_kernels(portable.KERNELS, "host", strided_products(8), 8)
