"""A subclass of an operator may mean anything, and no pass may take it for its parent."""

import ast
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pytest

import aotc.passes
from aotc.compiler.pipeline import PASSES
from aotc.ir import Op, operators
from aotc.ir.claims import Claims
from aotc.ops.binary import Add
from aotc.ops.pool import Pool
from aotc.ops.reduction import Reduction
from tests.support.passes import assert_same_outputs, graph_of


def through_passes(graph):
    for each in PASSES:
        graph = each(graph)
    return graph


def with_op(graph, index, op):
    nodes = list(graph.nodes)
    nodes[index] = replace(nodes[index], op=op)
    return replace(graph, nodes=tuple(nodes))


def recast(op, kind):
    return kind(**{field.name: getattr(op, field.name) for field in fields(kind)})


def scrambled(op):
    """Of a subclass whose results are the parent's, in reverse, with their bits changed."""

    class Scrambled(type(op)):
        def evaluate(self, *operands):
            result = np.asarray(super().evaluate(*operands))
            return (result.ravel()[::-1] ^ 21).reshape(result.shape)

    return recast(op, Scrambled)


def weights(*shape):
    """With a filter and an input channel of zeros, which invite pruning."""
    data = np.random.default_rng(0).integers(-20, 20, shape)
    data[0], data[..., 1] = 0, 0
    return f"int8{list(shape)} {{scale=0.02}} = {data.ravel().tolist()}"


IMAGE = f"""
    input %x: uint8[2,3,4,4] {{scale=0.5, zero_point=120}}
    const %w: {weights(6, 2, 2, 3)}
    const %b: int32[6] = [1, 200, -30, 4, 50, 6]
    const %u: {weights(6, 2, 2, 6)}
    const %v: {weights(2, 6)}
    %1 = transpose(%x, permutation=(0, 2, 3, 1))
    %2 = pad(%1, padding=((0, 0), (1, 0), (0, 1), (0, 0)))
    %3 = conv2d(%2, %w)
    %4 = bias_add(%3, %b)
    %5 = requantize(%4, scale=0.5, zero_point=100, dtype=uint8)
    %6 = clamp(%5, low=0, high=255)
    %7 = max_pool(%6, size=(2, 2))
    %8 = conv_transpose(%7, %u, strides=(2, 2))
    %9 = requantize(%8, scale=0.5, zero_point=100, dtype=uint8)
    %10 = relu(%9)
    %11 = add(%6, %10, scale=1.0, zero_point=90)
    %12 = reduce_max(%11, axes=(1, 2))
    %13 = dense(%12, %v)
    output %13
"""
SEQUENCE = f"""
    input %x: int8[1,4,3] {{scale=0.5}}
    const %w: {weights(5, 1, 2, 3)}
    %1 = reshape(%x, shape=(1, 4, 1, 3))
    %2 = tile(%1, repeats=(1, 1, 2, 1))
    %3 = reshape(%2, shape=(1, 1, 8, 3))
    %4 = conv2d(%3, %w)
    %5 = requantize(%4, scale=0.25)
    %6 = average_pool(%5, size=(1, 2))
    %7 = concat(%6, %6)
    %8 = slice(%7, starts=(0, 0, 0, 1), shape=(1, 1, 3, 8))
    %9 = mean(%8, axes=(2,))
    output %9
"""
GRAPHS = {"image": graph_of(IMAGE), "sequence": graph_of(SEQUENCE)}
PLACES = {
    f"{name}-{i}-{node.op.name}": (graph, i) for name, graph in GRAPHS.items() for i, node in enumerate(graph.nodes)
}


@pytest.mark.parametrize("place", PLACES)
def test_a_subclass_with_another_reference_keeps_its_meaning(place):
    graph, index = PLACES[place]
    graph = with_op(graph, index, scrambled(graph.nodes[index].op))
    assert_same_outputs(graph, through_passes(graph))


@dataclass(frozen=True, kw_only=True)
class Parity(Reduction):
    def infer(self, x):
        return x.with_shape(self.result_shape(x))

    def evaluate(self, x):
        return np.bitwise_xor.reduce(self._gathered(x, x.data), -1)


@dataclass(frozen=True, kw_only=True)
class WrappingSumPool(Pool):
    def evaluate(self, x):
        return self._combine(np.add, x.data, fill=0)


Parity.name, WrappingSumPool.name = "parity", "sum_pool"  # not in the classes, which would register them


class Difference(Add):
    sign = -1


@pytest.mark.parametrize(
    ("place", "kind"),
    [("image-11-reduce_max", Parity), ("image-6-max_pool", WrappingSumPool), ("image-10-add", Difference)],
)
def test_a_new_member_of_a_family_keeps_its_meaning(place, kind):
    graph, index = PLACES[place]
    graph = with_op(graph, index, recast(graph.nodes[index].op, kind))
    assert_same_outputs(graph, through_passes(graph))


def test_a_subclass_keeps_only_the_claims_that_it_makes_itself():
    class Restated(Add):
        elementwise = True

    assert Restated.elementwise and not Restated.means_real_numbers and Restated.value_range is Claims.value_range


def test_no_operator_of_aotc_loses_its_claims():
    own = [kind for kind in operators().values() if kind.__module__.startswith("aotc.")]
    assert own and [kind for kind in own if kind._outgrows_claims()] == []


def test_no_pass_matches_subclasses():
    families = {base.__name__ for kind in operators().values() for base in kind.__mro__ if issubclass(base, Op)}
    tested = {
        name.id
        for path in Path(aotc.passes.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.MatchClass) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance")
        for name in ast.walk(node.cls if isinstance(node, ast.MatchClass) else node.args[1])
        if isinstance(name, ast.Name)
    }
    assert tested and not tested & families
