"""WHILE, as Keras 3 and Keras 2 write it and as others may, held to LiteRT."""

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from aotc.errors import InputError
from aotc.frontend import load, load_outline
from aotc.ops.reference import Reference
from tests.support.running import assert_compiles_exactly
from tests.support.tflite_models import TfliteModel, assert_matches, run_litert

LOOPS = Path(__file__).parent / "loops"  # tests/support/keras_loops.py exports them
STEPS, WIDTH = 5, 3


@pytest.mark.parametrize("path", sorted({*LOOPS.iterdir()} - {LOOPS / "keras3_lstm_1000.tflite"}), ids=lambda x: x.stem)
def test_keras_layers_become_loops_that_equal_litert(path):
    graph, rng = load(path), np.random.default_rng(0)
    assert any(node.op.name == "loop" for node in graph.nodes)
    assert not any(x.type.dtype == "int32" for node in graph.walk() for x in node.outputs), "a counter is left"
    interpreter = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    reference = Reference(graph)
    for _ in range(2):
        x = rng.normal(size=graph.inputs[0].shape).astype(np.float32)
        x[:, 2] = 0  # a step to mask
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
        interpreter.invoke()
        wanted = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        np.testing.assert_allclose(*reference.run([x]), wanted, rtol=0, atol=5e-3 if "hybrid" in path.stem else 1e-5)


@pytest.mark.parametrize(("name", "cells"), [("keras3_stacked", ["lstm_cell"] * 2), ("keras2_masked", ["gru_cell"])])
def test_a_step_s_small_operators_become_a_cell(name, cells):
    assert [node.op.name for node in load(LOOPS / f"{name}.tflite").walk() if "cell" in node.op.name] == cells


@pytest.mark.parametrize("name", ["keras3_stateful", "keras2_batch_backwards"])
def test_the_c_equals_the_reference(name):
    assert_compiles_exactly(load(LOOPS / f"{name}.tflite"), cflags="-O1")


def test_the_outline_counts_every_step_under_the_layer_s_name():
    path = LOOPS / "keras3_stacked.tflite"
    macs = {layer.name: 0 for layer in load_outline(path, {}).layers if layer.macs}
    for layer in load_outline(path, {}).layers:
        macs |= {layer.name: macs[layer.name] + layer.macs} if layer.macs else {}
    assert macs == {"lstm_1": 12 * 52 * (5 + 13), "lstm": 12 * 36 * (13 + 9), "dense": 14 * 9}


def counting_model(first=0, stride=1, test=("LESS", STEPS), then=None, writes=True, stops_at_zero=False):
    """`for (i = first; test(i); i += stride) sums[i] = total = then(total + xs[i])`."""
    model = TfliteModel()
    shapes = [(), (WIDTH,), (STEPS, WIDTH), (STEPS, WIDTH)]

    def variables():
        subgraph = TfliteModel(model)
        return subgraph, [subgraph.input(shape, "int32") for shape in shapes]

    def integers(subgraph, code, *inputs, shape=(), **options):
        return subgraph.op(code, inputs, subgraph.tensor("int32", shape=shape), **options)

    condition, (i, total, _, _) = variables()
    tested = integers(condition, "SUM", total, condition.constant([0]), keep_dims=False) if stops_at_zero else i
    goes_on = condition.op(test[0], [tested, condition.constant(test[1])], condition.tensor("bool", shape=()))
    condition.subgraph.outputs = [goes_on]

    body, (i, total, sums, xs) = variables()
    total = integers(body, "ADD", total, integers(body, "GATHER", xs, i, shape=(WIDTH,), axis=0), shape=(WIDTH,))
    total = integers(body, then, total, i, shape=(WIDTH,)) if then else total
    if writes:
        item = integers(body, "RESHAPE", total, body.constant([1, WIDTH]), shape=(1, WIDTH))
        place = integers(body, "PACK", i, body.constant(0), shape=(2,), values_count=2)
        sums = integers(body, "DYNAMIC_UPDATE_SLICE", sums, item, place, shape=(STEPS, WIDTH))
    body.subgraph.outputs = [integers(body, "ADD", i, body.constant(stride)), total, sums, xs]

    operands = [model.constant(first), *(model.input(shape, "int32") for shape in shapes[1:])]
    results = [model.tensor("int32", shape=shape) for shape in shapes]
    model.op("WHILE", operands, results, cond_subgraph_index=1, body_subgraph_index=2)
    return model


@pytest.mark.parametrize(
    ("changes", "steps", "carried"),
    [
        ({}, STEPS, 1),
        ({"then": "MUL"}, STEPS, 1),
        ({"test": ("LESS_EQUAL", 2)}, 3, 2),
        ({"first": 1, "stride": 2}, 2, 2),
        ({"first": STEPS - 1, "stride": -1, "test": ("GREATER_EQUAL", 0), "writes": False}, STEPS, 1),
        ({"test": ("LESS", 0)}, 0, 0),
    ],
    ids=["plain", "computing with the counter", "stopping early", "skipping", "counting down", "no step"],
)
def test_any_count_will_do(changes, steps, carried):
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-9, 9, shape, np.int32) for shape in [(WIDTH,), (STEPS, WIDTH), (STEPS, WIDTH)]]
    graph = assert_matches(counting_model(**changes), run_litert, steps=[inputs])
    assert [(x.op.steps, x.op.carried) for x in graph.nodes if x.op.bodies] == [(steps, carried)] * bool(steps)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stops_at_zero": True}, "WHILE in .*depends on data.*fixed number"),
        ({"stride": 0}, "for ever"),
        ({"test": ("LESS", STEPS + 1)}, "beyond the end"),
        ({"then": "ATAN2"}, r"compiled:\n  ATAN2 in [^\n]*$"),
    ],
)
def test_what_cannot_be_a_loop_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        counting_model(**changes).graph()


def test_a_loop_that_is_its_own_body_is_refused():
    model = counting_model()
    body = TfliteModel(model)
    inputs = [body.input(each.shape, "int32") for each in model.root.subgraphs[2].tensors[:4]]
    results = [body.like(each, body.subgraph.tensors[each].shape) for each in inputs]
    body.op("WHILE", [body.constant(0), *inputs[1:]], results, cond_subgraph_index=1, body_subgraph_index=3)
    body.subgraph.outputs = [body.op("ADD", [inputs[0], body.constant(1)], body.like(inputs[0], ())), *results[1:]]
    model.subgraph.operators[0].builtinOptions.bodySubgraphIndex = 3
    with pytest.raises(InputError, match="loops inside one another"):
        model.graph()
