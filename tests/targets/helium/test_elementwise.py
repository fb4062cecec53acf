"""The kernels for two operands and for tables, in QEMU."""

from aotc.ir import DType
from aotc.ops.binary import Add, Mul, Prelu, Sub
from aotc.targets.helium.binary import HeliumAdd, HeliumMul, HeliumPrelu, HeliumStagedAdd
from aotc.targets.helium.table import HeliumLookUp
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, repetitions, table_layers
from tests.support.graphs import layers
from tests.support.kernel_tester import check_kernels

TARGET = "cortex-m55"


def test_additions():
    graphs = layers(1, 30, [binary_layer], kinds=(Add, Sub))
    assert repetitions(check_kernels([HeliumAdd, HeliumStagedAdd], TARGET, graphs, 20)) == EVERY_REPETITION


def test_products():
    graphs = layers(2, 50, [binary_layer], kinds=(Mul, Prelu))
    assert repetitions(check_kernels([HeliumMul, HeliumPrelu], TARGET, graphs, 20)) == EVERY_REPETITION


def test_int16():
    graphs = layers(3, 50, [binary_layer], kinds=(Add, Sub, Mul, Prelu), dtype=DType.INT16)
    check_kernels([HeliumStagedAdd, HeliumMul, HeliumPrelu], TARGET, graphs, 8)


def test_tables():
    check_kernels([HeliumLookUp], TARGET, table_layers())
