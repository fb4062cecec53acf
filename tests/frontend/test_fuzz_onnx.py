import numpy as np
import onnx
import pytest
from onnx import AttributeProto, helper, numpy_helper

from aotc.frontend.onnx.layer import converters
from tests.support.fuzz import FLOATS, INTEGERS, compiling, fuzz, mutate
from tests.support.onnx_layers import seed_models

pytestmark = pytest.mark.soak


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def edited(rng, value):
    if isinstance(value, list):
        if not value or rng.random() < 0.2:
            return ((value or [1]) * 3)[: rng.integers(len(value) + 3)]
        at = rng.integers(len(value))
        return [*value[:at], edited(rng, value[at]), *value[at + 1 :]]
    if isinstance(value, bytes):
        return mutate(rng, value) if rng.random() < 0.5 else pick(rng, [b"", b"VALID", b"edge", b"linear", b"\xff"])
    if isinstance(value, float):
        return float(pick(rng, FLOATS))
    return int(pick(rng, [pick(rng, INTEGERS), rng.integers(-5, 9), value + pick(rng, [-1, 1])]))


def edit_attribute(rng, model):
    node = pick(rng, [node for node in model.graph.node if node.attribute] or model.graph.node)
    if node.attribute and rng.random() < 0.8:
        attribute = pick(rng, node.attribute)
        name, value = attribute.name, helper.get_attribute_value(attribute)
        node.attribute.remove(attribute)
    else:
        name, value = pick(rng, ["axis", "axes", "group", "pads", "strides", "mode"]), pick(rng, [1, [1, 1], 0.5])
    if value := edited(rng, value):
        node.attribute.append(helper.make_attribute(name, value))
    elif rng.random() < 0.5:
        node.attribute.add(name=name, type=AttributeProto.INTS if value == [] else AttributeProto.INT)


def edit_constant(rng, model):
    if not model.graph.initializer:
        return
    tensor = pick(rng, model.graph.initializer)
    array = numpy_helper.to_array(tensor)
    values = np.array(edited(rng, array.ravel().tolist()))
    dtype = array.dtype if rng.random() < 0.9 else pick(rng, [bool, np.int8, np.uint16, np.int64, np.float16, float])
    shape = array.shape if values.size == array.size and rng.random() < 0.9 else pick(rng, [(-1,), (1, -1)])
    with np.errstate(all="ignore"):
        tensor.CopyFrom(numpy_helper.from_array(values.astype(dtype).reshape(shape), tensor.name))


def edit_shape(rng, model):
    value = pick(rng, model.graph.input)
    tensor = value.type.tensor_type
    shape = edited(rng, [dim.dim_value for dim in tensor.shape.dim])
    value.CopyFrom(helper.make_tensor_value_info(value.name, pick(rng, [tensor.elem_type] * 30 + [2, 3, 7, 9]), shape))


def edit_wiring(rng, model):
    node, names = pick(rng, model.graph.node), ["", *(name for node in model.graph.node for name in node.input)]
    ends = pick(rng, [node.input] * 5 + [node.output])
    at = rng.integers(len(ends) + 1)
    ends[:] = [*ends[:at], *[pick(rng, names)] * rng.integers(2), *ends[at + rng.integers(2) :]]


def edit_operator(rng, model):
    node = pick(rng, [node for node in model.graph.node if "uantizeLinear" not in node.op_type] or model.graph.node)
    node.domain, _, node.op_type = pick(rng, sorted(converters())).rpartition(".")
    model.opset_import[0].version = rng.integers(9, 26)


def mutate_file(rng, contents):
    """Most edits of a protobuf's bytes only break its structure, so most mutants are well-formed, with odd values."""
    if rng.random() < 0.25:
        return mutate(rng, contents)
    model = onnx.load_from_string(contents)
    for _ in range(pick(rng, [1, 1, 2, 3])):
        pick(rng, [edit_attribute, edit_constant, edit_shape, edit_wiring, edit_operator])(rng, model)
    return model.SerializeToString()


def test_mutated_files(tmp_path):
    outcomes = fuzz(compiling(tmp_path / "model.onnx"), seed_models(), 400, mutate=mutate_file)
    assert outcomes["compiled"] > 40 and outcomes["refused"] > 40
