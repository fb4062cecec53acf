from dataclasses import replace

import numpy as np
import pytest

from aotc.errors import InputError
from aotc.ir import (
    DType,
    GraphBuilder,
    InvalidGraphError,
    InvalidOperandsError,
    Quant,
    State,
    Tensor,
    TensorType,
    verify,
)
from aotc.ops.movement import Reshape
from aotc.ops.tail import Relu

VECTOR = TensorType((1, 6), DType.INT8, Quant.per_tensor(0.5, 3))


@pytest.fixture
def graph():
    builder = GraphBuilder()
    rectified = builder.add(Relu(), builder.input("x", VECTOR), origins=["act"])
    graph = builder.finish({"y": builder.add(Reshape(shape=(2, 3)), rectified, name="folded")})
    verify(graph)
    return graph


def test_nodes_out_of_order_are_refused(graph):
    with pytest.raises(InvalidGraphError, match="read before"):
        verify(replace(graph, nodes=graph.nodes[::-1]))


def test_a_second_definition_is_refused(graph):
    with pytest.raises(InvalidGraphError, match="defined twice"):
        verify(replace(graph, nodes=(*graph.nodes, graph.nodes[0])))


def test_a_wrong_declared_type_names_the_layer(graph):
    wrong = replace(graph.nodes[0], outputs=(Tensor("y", VECTOR.with_shape([6])),))
    with pytest.raises(InvalidGraphError, match=r"'act' gives int8\[1,6\]"):
        verify(replace(graph, nodes=(wrong,)))


def test_a_constant_must_hold_its_type(graph):
    too_wide = Tensor("w", TensorType((1,), DType.INT4), np.array([8], np.int8))
    with pytest.raises(InvalidGraphError, match="not int4"):
        verify(replace(graph, outputs={"w": too_wide}))


def test_a_state_keeps_its_type(graph):
    state = State(Tensor("memory", VECTOR), graph.outputs["y"], np.zeros((1, 6), np.int8))
    with pytest.raises(InvalidGraphError, match="changes its type"):
        verify(replace(graph, states=(state,)))


def test_a_broken_restriction_is_quoted():
    with pytest.raises(InvalidOperandsError, match="as many elements as the old"):
        Reshape(shape=(7,)).output_type(VECTOR)


def test_a_wrong_operand_count_names_the_operands():
    with pytest.raises(InvalidOperandsError, match=r"relu takes \(x\), not 2"):
        Relu().output_type(VECTOR, VECTOR)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Quant.per_tensor(float("nan")), "positive, finite"),
        (lambda: TensorType((2, 0), DType.INT8), "none of them empty"),
        (lambda: TensorType((1 << 20, 1 << 20), DType.INT8), "at most"),
        (lambda: TensorType((2,), DType.INT8, Quant.per_tensor(1, 128)), "outside the range"),
        (lambda: TensorType((3,), DType.INT8, Quant.per_axis([1, 2], 0, 0)), "do not fit axis 0"),
    ],
)
def test_impossible_types_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_constant_is_stored_in_its_own_type_or_refused():
    assert Tensor.constant("c", np.array([1, -128]), dtype=DType.INT8).data.tobytes() == b"\x01\x80"
    with pytest.raises(InputError, match="int8 cannot hold"):
        Tensor.constant("c", np.array([128]), dtype=DType.INT8)
