"""The kernels for two operands and for tables, in QEMU."""

import numpy as np

from aotc.ir import DType
from aotc.kernels.catalogue import kernels_of
from aotc.ops.binary import Add, Mul, Prelu, SquaredDifference, Sub
from aotc.targets.helium import elementwise
from tests.support.binary_layers import EVERY_REPETITION, binary_layer, column_layer, repetitions, table_layers
from tests.support.graphs import Network, layers
from tests.support.kernel_tester import check_kernels
from tests.support.passes import graph_of

TARGET = "cortex-m55"
ADD, STAGED_ADD, EVEN_ADD, MUL, PRELU, SQUARED_DIFFERENCE, LOOK_UP = kernels_of(elementwise)


def test_additions():
    graphs = layers(1, 30, [binary_layer], kinds=(Add, Sub))
    assert repetitions(check_kernels([ADD, STAGED_ADD, EVEN_ADD], TARGET, graphs, 20)) == EVERY_REPETITION


def test_long_additions_are_unrolled():
    graphs = []
    for seed, other in enumerate([(1, 2, 9, 16), (16,), (1, 2, 9, 1)]):
        net = Network(np.random.default_rng(seed))
        graphs.append(net.finish(net.add(net.input((1, 2, 9, 16)), net.input(other))))
    kernels = check_kernels([ADD], TARGET, graphs)
    assert len(kernels) == len(graphs)
    assert not any(line.startswith("letp") for kernel in kernels for line, _ in kernel.micro.routine.lines())


def test_long_rows_of_other_arithmetic_are_unrolled():
    ways = [("add", "even"), ("sub", "even"), ("add", "double"), ("mul", "even"), ("prelu", "double")]
    graphs = [
        graph_of(f"""input %a: {dtype}[1,2,16,8] {{scale=0.25}}  input %b: {dtype}[{other}] {{scale=0.125}}
            %x = {name}(%a, %b, scale=1.0, rounding={rounding})  %y = clamp(%x, low=-99, high=120)  output %y""")
        for name, rounding in ways
        for dtype, other in (("int8", "1,2,16,8"), ("int16", "8"))
    ]
    kernels = check_kernels([STAGED_ADD, EVEN_ADD, MUL, PRELU], TARGET, graphs)
    assert len(kernels) == len(graphs)
    assert not any(line.startswith("letp") for kernel in kernels for line, _ in kernel.micro.routine.lines())


def test_products():
    graphs = layers(2, 50, [binary_layer], kinds=(Mul, Prelu))
    assert repetitions(check_kernels([MUL, PRELU], TARGET, graphs, 20)) == EVERY_REPETITION


def test_int16():
    graphs = layers(3, 50, [binary_layer], kinds=(Add, Sub, Mul, Prelu), dtype=DType.INT16)
    check_kernels([STAGED_ADD, EVEN_ADD, MUL, PRELU], TARGET, graphs, 8)


def test_columns_and_squared_differences():
    graphs = layers(4, 40, [column_layer], kinds=(Sub, Mul, SquaredDifference))
    graphs += layers(5, 6, [binary_layer], kinds=(SquaredDifference,))
    graphs[:0] = layers(6, 4, [column_layer], kinds=(Sub, Mul), dtype=DType.INT16)
    kernels = check_kernels([ADD, STAGED_ADD, MUL, SQUARED_DIFFERENCE], TARGET, graphs, 16)
    assert {each.binary.column is each.binary.a for each in kernels if each.binary.column} == {False, True}


def test_tables():
    check_kernels([LOOK_UP], TARGET, table_layers())
